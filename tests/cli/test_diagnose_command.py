"""`joinshuffle diagnose`."""

import re
from pathlib import Path

import pytest

from joinshuffle.cli.main import main


@pytest.fixture
def diagnose(client, tmp_path, monkeypatch, capsysbinary):
    monkeypatch.chdir(tmp_path)
    Path("orders.csv").write_text("Shop Code,total\na,1\nb\xa0,2\n\x1b[31m,3\n")
    Path("shops.csv").write_text("a;north\nb;south\n")

    def run(*arguments):
        status = main(["diagnose", "orders.csv", "shops.csv", *arguments, "--scheduler", client.scheduler.address])
        return status, *(stream.decode() for stream in capsysbinary.readouterr())

    return run


def test_a_printed_mend_can_be_passed_back(diagnose):
    csv = "--csv", 'right={"delimiter": ";", "header": false}'
    status, output, errors = diagnose("--left-on", "Shop Code", "--right-on", "column1", *csv)
    assert (status, errors) == (0, "") and "an inner join gives 1 row," in output and "\x1b" not in output
    left, right = re.search(r"left: +(.*)\n +right: (.*)", output).groups()
    assert "an inner join gives 2 rows," in diagnose("--left-on", left, "--right-on", right, *csv)[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--left-on", "total"], "give either --on, or --left-on and --right-on"),
        (["--on", "total"], "right side"),
        (["--on", "total", "--csv", "shops={}"], "the tables are named left and right"),
    ],
)
def test_refusals(diagnose, arguments, message):
    status, output, errors = diagnose(*arguments)
    assert (status, output) == (1, "") and message in errors
