"""This module implements the `%%joinsql` cell magic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic_arguments import MagicArgumentParser

from joinshuffle.api.frame import Frame
from joinshuffle.api.session import Session, connect
from joinshuffle.errors import Error
from joinshuffle.sql import Explain
from joinshuffle.sql.catalog import Catalog, Entry
from joinshuffle.sql.parse.parameters import Params, parameter_names
from joinshuffle.sql.parse.parser import parse


class JoinSql:
    """Run the cell as SQL, and give a pandas DataFrame. The notebook's DataFrames are tables.

    $name in the cell is a parameter, with the value of that variable.

    %%joinsql [VARIABLE] [--lazy] [--session NAME]

    VARIABLE        keep the result under this name, and do not show it
    --lazy          give a Frame, and do not run it
    --session NAME  the variable that holds the Session, if the notebook has several
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._own_session: Session | None = None
        self._parser = MagicArgumentParser(prog="%%joinsql")
        self._parser.add_argument("variable", nargs="?")
        self._parser.add_argument("--lazy", action="store_true")
        self._parser.add_argument("--session")

    def __call__(self, line: str, cell: str) -> Any:
        options = self._parser.parse_args(line.split())
        if options.variable and not options.variable.isidentifier():
            raise UsageError(f"{options.variable!r} cannot name a variable. The query starts on the next line.")
        try:
            variables = self._shell.user_ns
            params = {name: variables[name] for name in parameter_names(cell) if name in variables}
            is_plan = isinstance(parse(cell, params), Explain)
            frame = _with_variables(self._session(options.session), cell, params, variables)
            result = frame if options.lazy else frame.to_pandas()
        except Error as refusal:
            raise UsageError(str(refusal)) from None  # IPython shows this without a traceback.
        if options.variable:
            self._shell.user_ns[options.variable] = result
        elif is_plan and not isinstance(result, Frame):
            print(*result.iloc[:, 0], sep="\n")
        else:
            return result
        return None

    def _session(self, chosen: str | None) -> Session:
        sessions = {name: value for name, value in self._shell.user_ns.items() if isinstance(value, Session)}
        if chosen:
            if chosen not in sessions:
                raise Error(f"The notebook has no Session named {chosen}.")
            return sessions[chosen]
        names = {value: name for name, value in sessions.items() if not _is_history(name)}
        if len(names) > 1:
            raise Error(f"The notebook has several sessions: {', '.join(names.values())}. Choose with --session NAME.")
        if names:
            return next(iter(names))
        self._own_session = self._own_session or connect()
        return self._own_session


def _with_variables(session: Session, text: str, params: Params, namespace: Mapping[str, Any]) -> Frame:
    """Returns the statement's Frame, with the notebook's variables as tables.

    They are tables for this statement only, so that the next one sees them as they are then.
    """
    engine = session._engine
    registered = engine.catalog
    engine.catalog = _NotebookCatalog(session, registered, namespace)
    try:
        return session.sql(text, params)
    finally:
        engine.catalog = registered


class _NotebookCatalog(Catalog):
    """Finds registered tables first, and then variables. A variable is converted only when the query asks for it."""

    def __init__(self, session: Session, registered: Catalog, namespace: Mapping[str, Any]) -> None:
        super().__init__()
        self._tables.update(registered._tables)
        self._session, self._namespace = session, namespace

    def find(self, name: str) -> Entry | None:
        if found := super().find(name):
            return found
        matches = [variable for variable in self._variables() if variable.lower() == name.lower()]
        if len(matches) > 1:
            raise Error(f"SQL ignores case, so it cannot tell the variables {' and '.join(matches)} apart.")
        if matches:
            self._session.register(matches[0], self._namespace[matches[0]])
        return super().find(name)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*super().names, *(name for name in self._variables() if not _is_history(name))]))

    def _variables(self) -> list[str]:
        return [name for name, value in self._namespace.items() if _is_table(type(value))]


def _is_table(kind: type) -> bool:
    """Tells whether objects of this class can be tables.

    It looks only at the class, since asking an unknown object for an attribute may run its code.
    """
    is_dask_frame = hasattr(kind, "__dask_graph__") and hasattr(kind, "columns")
    return is_dask_frame or hasattr(kind, "__arrow_c_stream__") or issubclass(kind, Frame)


def _is_history(name: str) -> bool:
    """Tells whether the name is one under which IPython keeps earlier outputs: _, __, _7 and so on."""
    return not name.strip("_0123456789")
