"""The command line."""

import argparse
import sys
from collections.abc import Sequence

from joinshuffle.demo import run_demo
from joinshuffle.errors import Error


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="joinshuffle", description="A distributed join engine for Dask.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="run one join under each distribution").set_defaults(run=lambda _: run_demo())
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except Error as refusal:
        print(f"joinshuffle: {refusal}", file=sys.stderr)
        return 1
    return 0
