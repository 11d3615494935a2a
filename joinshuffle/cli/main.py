"""Parse the command line, and run the command that it names."""

import argparse
import contextlib
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from joinshuffle.api.diagnosing.entry_point import diagnose
from joinshuffle.api.frame import Frame
from joinshuffle.api.session import Session, connect
from joinshuffle.cli.demo import run_demo
from joinshuffle.cli.destination import TEXT_WRITERS, add_output_options, output_format, rows_of, save
from joinshuffle.cli.terminal import boxed_plan, boxed_rows, diagnosis_text, printable_lines
from joinshuffle.errors import Error
from joinshuffle.expressions.values.untyped import guessed
from joinshuffle.sql import Explain
from joinshuffle.sql.parse.parser import parse
from joinshuffle.version import __version__

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # A shell reports these codes for SIGINT and SIGPIPE.


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
        sys.stdout.flush()
    except Error as refusal:
        print("joinshuffle:", printable_lines(str(refusal)), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except OSError as problem:  # such as a full disk behind standard output
        _discard_output()
        print(f"joinshuffle: {problem}", file=sys.stderr)
        return 1
    return 0


def _discard_output() -> None:
    """Sends standard output to the null device, since Python flushes it at exit and would report the failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="joinshuffle", description="A distributed join engine for Dask.")
    parser.add_argument("--version", action="version", version=f"joinshuffle {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="run one join under each distribution").set_defaults(run=lambda _: run_demo())
    sql = commands.add_parser(
        "sql",
        help="run a query on Parquet, CSV or JSON files, or on Delta or Iceberg tables",
        description="Run one statement. Prints a table on a terminal, and CSV into a pipe.",
        epilog='example: joinshuffle sql "SELECT * FROM a JOIN b USING (id)" --table a=a.csv --table b=b.parquet',
    )
    sql.set_defaults(run=_run_sql)
    source = sql.add_mutually_exclusive_group()
    source.add_argument("query", nargs="?", help="the statement; without it, or with -, standard input is read")
    source.add_argument("-f", "--file", type=Path, help="read the statement from this file")
    _add_pairs(sql, ("-t", "--table"), "NAME=PATH", "a file, folder, glob or URL to use as a table")
    _add_session_options(sql, "orders")
    sql.add_argument(
        "--param",
        action="append",
        default=[],
        type=partial(_pair, may_be_empty=True),
        metavar="NAME=VALUE",
        help="the value of $NAME in the statement (repeatable)",
    )
    add_output_options(sql)
    diagnosing = commands.add_parser(
        "diagnose",
        help="say which rows a join of two tables would drop or repeat, and why",
        description="Count the keys of a join, without running it. In options, the tables are named left and right.",
        epilog="example: joinshuffle diagnose orders/ customers.csv --left-on customer_id --right-on id",
    )
    _add_diagnose_options(diagnosing)
    return parser


def _add_diagnose_options(command: argparse.ArgumentParser) -> None:
    command.set_defaults(run=_run_diagnose)
    command.add_argument("--on", action="append", metavar="COLUMN", help="a key column of both tables (repeatable)")
    for side in ("left", "right"):
        command.add_argument(side, metavar=side.upper(), help=f"the {side} table: a file, folder, glob or URL")
        meaning = f"a key of the {side} table: a column or an SQL expression (repeatable)"
        command.add_argument(f"--{side}-on", action="append", metavar="KEY", help=meaning)
    _add_session_options(command, "left")


def _add_session_options(command: argparse.ArgumentParser, table: str) -> None:
    """Adds the options that `_session` reads. The help's example is about `table`."""
    _add_pairs(command, ["--table-version"], "NAME=NUMBER", "a Delta table's version, or an Iceberg table's snapshot")
    _add_pairs(command, ["--csv"], "NAME=JSON", f"""a table's CSV options, as in '{table}={{"delimiter": ";"}}'""")
    _add_pairs(command, ["--set"], "NAME=VALUE", 'a setting; "SHOW SETTINGS" lists them')
    command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler; without it, the query runs here")


def _add_pairs(command: argparse.ArgumentParser, flags: Sequence[str], form: str, meaning: str) -> None:
    command.add_argument(*flags, action="append", default=[], type=_pair, metavar=form, help=f"{meaning} (repeatable)")


def _pair(text: str, may_be_empty: bool = False) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not name or not (sign if may_be_empty else value):
        raise argparse.ArgumentTypeError(f"expected a name, = and a value, not {text!r}")
    return name, value


def _run_sql(options: argparse.Namespace) -> None:
    text = _statement(options.query, options.file)
    is_plan = isinstance(parse(text, _params(options)), Explain)
    if repeated := [name for name, count in Counter(name.lower() for name, _ in options.table).items() if count > 1]:
        raise Error(f"--table names {repeated[0]} twice. For a table of several files, give their folder or a glob.")
    chosen, query = output_format(options), partial(_query, text, options)
    if options.output is not None:
        save(query, chosen, options)
    elif is_plan and not options.format:
        _show(boxed_plan(rows_of(query)))
    elif sys.stdout.isatty() and not options.format:
        _show(boxed_rows(rows_of(query)))
    else:
        TEXT_WRITERS[chosen](rows_of(query), sys.stdout.buffer)


def _statement(query: str | None, file: Path | None) -> str:
    if query is None and file is None and sys.stdin.isatty():
        raise Error("Give a query: as an argument, with --file, or on standard input.")
    try:
        if query is not None and query != "-":
            return os.fsencode(query).decode(sys.getfilesystemencoding())  # This refuses bytes that are not text.
        return (file.read_bytes() if file else sys.stdin.buffer.read()).decode("utf-8-sig")
    except OSError as problem:
        raise Error(f"Cannot read {file or 'standard input'}: {problem.strerror}") from None
    except UnicodeError:
        raise Error("The query is not UTF-8 text.") from None


@contextlib.contextmanager
def _query(text: str, options: argparse.Namespace) -> Iterator[Frame]:
    with _session(options.table, options) as session:
        yield session.sql(text, _params(options))


def _run_diagnose(options: argparse.Namespace) -> None:
    left_on, right_on = options.left_on or [], options.right_on or []
    if len(left_on) != len(right_on) or bool(options.on) == bool(left_on):
        raise Error("Name the keys: give either --on, or --left-on and --right-on as many times each.")
    with _session([("left", options.left), ("right", options.right)], options) as session:
        report = diagnose(session.table("left"), session.table("right"), options.on, left_on=left_on, right_on=right_on)
    _show(diagnosis_text(report))


@contextlib.contextmanager
def _session(tables: Sequence[tuple[str, str]], options: argparse.Namespace) -> Iterator[Session]:
    """Opens a session that has the tables, each of which is a name and a path."""
    names = [name.lower() for name, _ in tables]
    csv, versions = _csv_options(options, names), _versions(options, names)
    with connect(options.scheduler) as session:
        for name, value in options.set:
            session.set(name, value)
        for name, path in tables:
            session.register(name, path, csv=csv.get(name.lower()), **versions.get(name.lower(), {}))
        yield session


def _check_table(flag: str, name: str, options: argparse.Namespace, tables: Sequence[str]) -> None:
    if name.lower() not in tables:
        others = "no --table does" if "table" in options else f"the tables are named {' and '.join(tables)}"
        raise Error(f"{flag} names {name}, but {others}.")


def _params(options: argparse.Namespace) -> dict[str, Any]:
    if repeated := [name for name, count in Counter(name.lower() for name, _ in options.param).items() if count > 1]:
        raise Error(f"--param names {repeated[0]} twice.")
    return {name: guessed(value) for name, value in options.param}


def _versions(options: argparse.Namespace, tables: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Returns the argument of `register` that --table-version stands for, by the table's name in lower case."""
    by_table: dict[str, dict[str, Any]] = {}
    for name, text in options.table_version:
        _check_table("--table-version", name, options, tables)
        if name.lower() in by_table:
            raise Error(f"--table-version names {name} twice.")
        try:
            by_table[name.lower()] = {"version": int(text)}
        except ValueError:
            raise Error(f"--table-version takes a whole number, not {text}") from None
    return by_table


def _csv_options(options: argparse.Namespace, tables: Sequence[str]) -> dict[str, Any]:
    """Returns the options given with --csv, by the table's name in lower case."""
    by_table: dict[str, Any] = {}
    for name, text in options.csv:
        _check_table("--csv", name, options, tables)
        try:
            by_table[name.lower()] = by_table.get(name.lower(), {}) | json.loads(text)
        except (TypeError, ValueError):
            raise Error(f'--csv takes a JSON object, such as {{"header": false}}, not {text}') from None
    return by_table


def _show(text: str) -> None:
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
