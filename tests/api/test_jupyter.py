"""The cell magic, the progress bar and the notebooks."""

import io
import sys

import dask.dataframe as dd
import nbclient
import nbformat
import pandas as pd
import pyarrow as pa
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from support import ROOT
from traitlets.config import Config

import joinshuffle as js
from joinshuffle.execution.driver import run
from joinshuffle.explain import progress

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


@pytest.fixture
def shell(session, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # which IPython replaces
    shell = InteractiveShell.instance(ipython_dir=str(tmp_path), config=Config(HistoryManager={"enabled": False}))
    shell.run_line_magic("load_ext", "joinshuffle")
    shell.user_ns.update(session=session, t=pd.DataFrame({"k": [1, 2]}))
    yield shell
    InteractiveShell.clear_instance()


def joinsql(shell, cell, line=""):
    return shell.run_cell_magic("joinsql", line, cell)


def test_variables_are_tables(shell):
    shell.user_ns.update(Lazy=dd.from_pandas(pd.DataFrame({"k": [2, 3]}), 2), arrow=pa.table({"k": [2], "v": ["x"]}))
    result = joinsql(shell, "SELECT * FROM t JOIN lazy USING (k) JOIN arrow USING (k)")
    assert result.to_dict("list") == {"k": [2], "v": ["x"]}


def test_variables_are_parameters(shell):
    shell.user_ns["least"] = 2
    assert joinsql(shell, "FROM t WHERE k >= $least").to_dict("list") == {"k": [2]}
    with pytest.raises(UsageError, match=r"no value is given for parameter \$most"):
        joinsql(shell, "FROM t WHERE k <= $most")


def test_only_the_named_variables_are_read(shell):
    class Untouchable:
        def __arrow_c_stream__(self, requested_schema=None):
            pytest.fail("read")

    shell.user_ns.update(k=Untouchable(), u=Untouchable())
    assert len(joinsql(shell, "WITH u AS (SELECT k FROM t) SELECT k FROM u")) == 2


def test_variables_are_seen_afresh_and_registered_tables_win(shell, session):
    joinsql(shell, "SELECT * FROM t", "before --lazy")
    shell.user_ns["t"] = pd.DataFrame({"k": [7]})
    assert joinsql(shell, "SELECT * FROM t").k.tolist() == [7]
    assert shell.user_ns["before"].to_pandas().k.tolist() == [1, 2]
    with pytest.raises(js.Error):
        session.table("t")
    session.register("t", pa.table({"k": [9]}))
    assert joinsql(shell, "SELECT * FROM t").k.tolist() == [9]


def test_a_lazy_result_is_a_table(shell):
    joinsql(shell, "SELECT k + 1 AS k FROM t", "shifted --lazy")
    assert joinsql(shell, "SELECT k FROM t JOIN shifted USING (k)").k.tolist() == [2]


def test_text_is_not_interpolated(shell):
    assert joinsql(shell, "SELECT '{t} $t' AS v", "result") is None
    assert shell.user_ns["result"].v.tolist() == ["{t} $t"]


def test_plans_are_printed(shell, capsys):
    joinsql(shell, "EXPLAIN SHAPE PLAN SELECT * FROM t")
    assert capsys.readouterr().out.startswith("PhysicalResultSink\n--")


def test_which_session(shell, session, client):
    with js.connect(client) as shell.user_ns["other"]:
        with pytest.raises(UsageError, match="several sessions: session, other"):
            joinsql(shell, "SELECT 1")
        joinsql(shell, "SET exec.shuffle_partitions = 5", "--session session")
        assert session.settings["exec.shuffle_partitions"] == 5
    del shell.user_ns["session"], shell.user_ns["other"]
    with client.as_current():
        joinsql(shell, "SET exec.shuffle_partitions = 3")
        assert joinsql(shell, "SELECT HASHAMP() AS last")["last"].tolist() == [2]


@pytest.mark.parametrize(
    ("line", "cell", "message"),
    [
        ("", "SELECT nope FROM t", "nope"),
        ("", "SELECT * FROM order_s", "orders"),
        ("", "SELECT * FROM twin", "twin and Twin"),
        ("a.b", "SELECT 1", "cannot name a variable"),
        ("--session t", "SELECT 1", "no Session named t"),
    ],
)
def test_refusals_have_no_traceback(shell, line, cell, message):
    shell.user_ns.update(dict.fromkeys(["orders", "twin", "Twin"], shell.user_ns["t"]))
    with pytest.raises(UsageError, match=message):
        joinsql(shell, cell, line)


@pytest.mark.parametrize(
    ("place", "is_long", "shown_on"),
    [("terminal", True, "stderr"), ("notebook", True, "stdout"), ("log", True, None), ("terminal", False, None)],
)
def test_progress_bar(shell, session, monkeypatch, place, is_long, shown_on):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0 if is_long else 600)
    monkeypatch.setattr(run, "_REPORT_SECONDS", 0)
    streams = {"stdout": io.StringIO(), "stderr": io.StringIO()}
    streams["stderr"].isatty = lambda: place == "terminal"
    for name, stream in streams.items():
        monkeypatch.setattr(sys, name, stream)
    if place == "notebook":
        shell.kernel = object()
    joinsql(shell, "SELECT * FROM t a JOIN [shuffle] t b USING (k)")
    for name, stream in streams.items():
        text = stream.getvalue()
        assert ("tasks" in text and text.endswith(" \r")) if name == shown_on else not text


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, client, tmp_path, monkeypatch):
    """On a cluster, as under docker-compose.yml, except for the first, which starts its own."""
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
    if path != NOTEBOOKS[0]:
        monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", client.scheduler.address)
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
