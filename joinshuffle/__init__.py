"""A distributed join engine for Dask."""

import importlib
from typing import TYPE_CHECKING, Any

from joinshuffle.api.diagnosing.entry_point import diagnose
from joinshuffle.api.frame import Frame
from joinshuffle.api.session import Session, connect
from joinshuffle.errors import Error, UnsupportedError
from joinshuffle.explain.diagnosis import Diagnosis
from joinshuffle.explain.explanation import Explanation
from joinshuffle.explain.profile import Profile
from joinshuffle.explain.profile_loading import load_profile
from joinshuffle.version import __version__ as __version__

if TYPE_CHECKING:
    from joinshuffle.dataframes.acceleration import accelerate
    from joinshuffle.dataframes.inspection import analyze_frame, explain_frame
    from joinshuffle.dataframes.merge import merge, merge_asof

__all__ = [
    "Diagnosis",
    "Error",
    "Explanation",
    "Frame",
    "Profile",
    "Session",
    "UnsupportedError",
    "accelerate",
    "analyze_frame",
    "connect",
    "diagnose",
    "explain_frame",
    "load_profile",
    "merge",
    "merge_asof",
]

# These names are imported on first use, since their modules import dask.dataframe, which takes a while.
_DATAFRAME_MODULES = {
    "accelerate": "acceleration",
    "analyze_frame": "inspection",
    "explain_frame": "inspection",
    "merge": "merge",
    "merge_asof": "merge",
}


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext joinshuffle`."""
    from joinshuffle.api.magic import JoinSql  # here, since IPython is optional

    shell.register_magic_function(JoinSql(shell), "line_cell", "joinsql")


def __getattr__(name: str) -> Any:
    if name not in _DATAFRAME_MODULES:
        raise AttributeError(f"module 'joinshuffle' has no attribute {name!r}")
    return getattr(importlib.import_module(f"joinshuffle.dataframes.{_DATAFRAME_MODULES[name]}"), name)
