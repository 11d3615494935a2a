"""This module implements the `%%joinsql` cell magic, and `%joinsql`, which gives its session."""

from __future__ import annotations

import sys
import weakref
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic_arguments import MagicArgumentParser

from joinshuffle.api.frame import Frame
from joinshuffle.api.notebook_tables import NotebookCatalog, is_history
from joinshuffle.api.session import Session, connect
from joinshuffle.common.templating import render
from joinshuffle.errors import Error
from joinshuffle.plan.hints import HintLog
from joinshuffle.sql import Explain, Select
from joinshuffle.sql.parse.parameters import parameter_names
from joinshuffle.sql.parse.parser import parse

if TYPE_CHECKING:
    import pandas as pd


class JoinSql:
    """Run the cell as SQL, and give a pandas DataFrame. The notebook's DataFrames are tables.

    $name in the cell is a parameter, with the value of that variable.

    %%joinsql [VARIABLE] [--lazy] [--session NAME]

    VARIABLE        keep the result under this name, and do not show it
    --lazy          give a Frame, and do not run it
    --session NAME  the variable that holds the Session, if the notebook has several

    %joinsql [--session NAME] gives the Session that the cells use, which displays its dashboard link.
    """

    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._own_session: Session | None = None
        self._parser = MagicArgumentParser(prog="%%joinsql")
        self._parser.add_argument("variable", nargs="?")
        self._parser.add_argument("--lazy", action="store_true")
        self._parser.add_argument("--session")

    def __call__(self, line: str, cell: str | None = None) -> Any:
        options, rest = self._parser.parse_known_args(line.split())
        if cell is None and (options.variable or options.lazy or rest):
            raise UsageError(
                "%joinsql gives the session. To run SQL, start a cell with %%joinsql on a line of its own."
            )
        if rest:
            raise UsageError(f"%%joinsql does not take {' '.join(rest)!r}. The query starts on the next line.")
        if options.variable and not options.variable.isidentifier():
            raise UsageError(f"{options.variable!r} cannot name a variable. The query starts on the next line.")
        try:
            session = self._session(options.session)
            return session if cell is None else self._run(session, cell, options.variable, options.lazy)
        except Error as refusal:
            raise UsageError(str(refusal)) from refusal  # IPython shows this without a traceback.

    def _run(self, session: Session, text: str, variable: str | None, is_lazy: bool) -> Any:
        variables = self._shell.user_ns
        params = {name: variables[name] for name in parameter_names(text) if name in variables}
        with NotebookCatalog.in_use(session, variables) as catalog:
            frame, statement = session.sql(text, params), parse(text, params)
            if isinstance(statement, Select):
                query = frame._bind()
                _notify(catalog.notices(query))
                _notify(_hint_notices(frame.explain().hint_log) if query.hint_log else [])
            elif isinstance(statement, Explain):  # Its text has the hint log.
                _notify(catalog.notices(session._query(statement.select, text)._bind()))
        result = frame if is_lazy else _shown_verbatim(frame.to_pandas())
        if variable:
            variables[variable] = result
        elif isinstance(statement, Explain) and not isinstance(result, Frame):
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
        names = {value: name for name, value in sessions.items() if not is_history(name)}
        names = {session: name for session, name in names.items() if session._engine.is_open} or names
        if len(names) > 1:
            raise Error(f"The notebook has several sessions: {', '.join(names.values())}. Choose with --session NAME.")
        if names:
            return next(iter(names))
        if self._own_session is None or not self._own_session._engine.is_open:
            self._own_session = connect()
            link = self._own_session.dashboard_link
            print("Opened a session, which `session = %joinsql` gives you." + f" Joins page: {link}" * bool(link))
        return self._own_session


def _notify(notices: list[str]) -> None:
    for notice in notices:
        print(notice, file=sys.stderr)


def _hint_notices(log: HintLog) -> list[str]:
    malformed = [error.partition(" Msg:") for error in log.syntax_error]
    return [
        *(f"The hint {entry} was not understood: {why}" for entry, _, why in malformed),
        *(f"The hint {entry} was not used: {why}" for entry, why in log.reasons.items()),
    ]


def _shown_verbatim(result: pd.DataFrame) -> pd.DataFrame:
    """Makes this one DataFrame display its text as it is. In pandas' own HTML, text between dollars becomes maths."""
    reference = weakref.ref(result)  # A strong one would keep the rows until the next collection of cycles.
    pandas_html = type(result)._repr_html_

    def html() -> str | None:
        table = pandas_html(reference())
        return table and render("joinshuffle.api", "result.html", table=table)

    object.__setattr__(result, "_repr_html_", html)
    return result
