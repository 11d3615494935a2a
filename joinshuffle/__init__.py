"""A distributed join engine for Dask."""

from typing import TYPE_CHECKING, Any

from joinshuffle.api.frame import Frame
from joinshuffle.api.session import Session, connect
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.version import __version__ as __version__

if TYPE_CHECKING:
    from joinshuffle.dataframes.merge import merge

__all__ = ["Error", "Explanation", "Frame", "Profile", "Session", "UnsupportedError", "connect", "merge"]


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext joinshuffle`."""
    from joinshuffle.api.magic import JoinSql  # here, since IPython is optional

    shell.register_magic_function(JoinSql(shell), "cell", "joinsql")


def __getattr__(name: str) -> Any:
    if name != "merge":
        raise AttributeError(f"module 'joinshuffle' has no attribute {name!r}")
    from joinshuffle.dataframes.merge import merge  # on first use, since it imports dask.dataframe

    return merge
