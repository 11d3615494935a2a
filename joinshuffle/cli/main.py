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

from joinshuffle.api.frame import Frame
from joinshuffle.api.session import connect
from joinshuffle.cli.demo import run_demo
from joinshuffle.cli.destination import TEXT_WRITERS, add_output_options, output_format, rows_of, save
from joinshuffle.cli.terminal import boxed_plan, boxed_rows, printable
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
        print("joinshuffle:", "\n".join(map(printable, str(refusal).split("\n"))), file=sys.stderr)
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
    for flags, form, meaning in [
        (("-t", "--table"), "NAME=PATH", "a file, folder, glob or URL to use as a table"),
        (("--table-version",), "NAME=NUMBER", "a Delta table's version, or an Iceberg table's snapshot"),
        (("--csv",), "NAME=JSON", """a table's CSV options, as in 'orders={"delimiter": ";"}'"""),
        (("--set",), "NAME=VALUE", 'a setting; "SHOW SETTINGS" lists them'),
    ]:
        sql.add_argument(*flags, action="append", default=[], type=_pair, metavar=form, help=f"{meaning} (repeatable)")
    sql.add_argument(
        "--param",
        action="append",
        default=[],
        type=partial(_pair, may_be_empty=True),
        metavar="NAME=VALUE",
        help="the value of $NAME in the statement (repeatable)",
    )
    sql.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler; without it, the query runs here")
    add_output_options(sql)
    return parser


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
    csv, versions = _csv_options(options), _versions(options)
    with connect(options.scheduler) as session:
        for name, value in options.set:
            session.set(name, value)
        for name, path in options.table:
            session.register(name, path, csv=csv.get(name.lower()), **versions.get(name.lower(), {}))
        yield session.sql(text, _params(options))


def _params(options: argparse.Namespace) -> dict[str, Any]:
    if repeated := [name for name, count in Counter(name.lower() for name, _ in options.param).items() if count > 1]:
        raise Error(f"--param names {repeated[0]} twice.")
    return {name: guessed(value) for name, value in options.param}


def _versions(options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Returns the argument of `register` that --table-version stands for, by the table's name in lower case."""
    by_table: dict[str, dict[str, Any]] = {}
    for name, text in options.table_version:
        if name.lower() not in (table.lower() for table, _ in options.table):
            raise Error(f"--table-version names {name}, but no --table does.")
        if name.lower() in by_table:
            raise Error(f"--table-version names {name} twice.")
        try:
            by_table[name.lower()] = {"version": int(text)}
        except ValueError:
            raise Error(f"--table-version takes a whole number, not {text}") from None
    return by_table


def _csv_options(options: argparse.Namespace) -> dict[str, Any]:
    """Returns the options given with --csv, by the table's name in lower case."""
    by_table: dict[str, Any] = {}
    for name, text in options.csv:
        if name.lower() not in (table.lower() for table, _ in options.table):
            raise Error(f"--csv names {name}, but no --table does.")
        try:
            by_table[name.lower()] = by_table.get(name.lower(), {}) | json.loads(text)
        except (TypeError, ValueError):
            raise Error(f'--csv takes a JSON object, such as {{"header": false}}, not {text}') from None
    return by_table


def _show(text: str) -> None:
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))
