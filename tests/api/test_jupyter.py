"""The cell magic, errors in IPython, and the progress bar."""

import io
import pickle
import sys

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest
from IPython.core.error import UsageError
from support.notebooks import ipython_shell

import joinshuffle as js
from joinshuffle.execution.driver import run
from joinshuffle.explain import progress


@pytest.fixture
def shell(session, tmp_path):
    with ipython_shell(tmp_path) as shell:
        shell.run_line_magic("load_ext", "joinshuffle")
        shell.user_ns.update(session=session, t=pd.DataFrame({"k": [1, 2]}))
        yield shell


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


def notices(shell, capsys, cell, line=""):
    capsys.readouterr()
    joinsql(shell, cell, line)
    return capsys.readouterr().err


@pytest.mark.parametrize("options", ["", ", distributed_by='k', buckets=2"])
@pytest.mark.parametrize(
    ("change", "notice"),
    [
        ("pass", ""),
        ("t = t.copy()", ""),
        ("t = t[:1]", "the variable t has changed"),
        ("t.loc[1, 'k'] = 2**60", "the variable t has changed"),
        ("t['v'] = 0", "the variable t has changed"),
        ("del t", "no variable of that name"),
        ("t = None", "no variable of that name"),
        ("t = t[:1]; session.register('t', t)", ""),
    ],
)
def test_a_stale_copy_gets_a_notice(shell, capsys, options, change, notice):
    nan = pd.arrays.ArrowExtensionArray(pa.array([float("nan"), None]))
    shell.user_ns["t"] = pd.DataFrame({"k": [1, 2**60 + 1], "x": nan})
    shell.run_cell(f"session.register('T', t{options}); {change}").raise_error()
    said = notices(shell, capsys, "SELECT * FROM t", "result --lazy")
    assert notice in said and said.count("\n") == bool(notice)


@pytest.mark.parametrize(
    ("before", "change", "cell"),
    [
        ("session.register('u', t)", "t.loc[0, 'k'] = 5", "FROM u"),
        ("session.register('t', t)", "t = t[:1]", "EXPLAIN SELECT * FROM t"),
        ("session.register('t', t)", "t = t[:1]", "SELECT 1 FROM range(3) r(n) WHERE n IN (SELECT k FROM t)"),
        ("session.register('t', t); session.register('v', session.table('t'))", "t['k'] += 1", "FROM v"),
        ("%%joinsql v --lazy\nFROM t", "t['k'] += 1", "FROM v"),
        ("%%joinsql v --lazy\nFROM t", "del t", "FROM v"),
        ("%%joinsql t --lazy\nFROM t WHERE k > 1", "session.register('t', pa.table({'k': [1]}))", "FROM t"),
        ("t = dd.from_pandas(t, 1); session.register('t', t)", "t['k'] = t.k + 1", "FROM t"),
        ("t = pa.table(t); session.register('t', t)", "t = t.slice(1)", "FROM t"),
        ("t = pa.table(t).to_reader(); session.register('t', t)", "del t", "FROM t"),
        ("v = session.sql('SELECT 1'); session.register('v', v)", "v = session.sql('SELECT 2')", "FROM v"),
        ("session.register('t', t); t = session.table('t')", "t = t.limit(1)", "FROM t"),
        ("t.to_parquet('t.parquet'); session.register('u', 't.parquet')", "u = t", "FROM u"),
    ],
)
def test_every_way_to_an_old_table_gets_a_notice(shell, capsys, tmp_path, monkeypatch, before, change, cell):
    monkeypatch.chdir(tmp_path)
    shell.user_ns.update(dd=dd, pa=pa)
    shell.run_cell(before).raise_error()
    assert notices(shell, capsys, cell, "result --lazy") == ""
    shell.run_cell(change).raise_error()
    assert " again" in notices(shell, capsys, cell, "result --lazy")


def test_hints_that_do_nothing_get_a_notice(shell, capsys):
    assert notices(shell, capsys, "SELECT * FROM t a JOIN [broadcast] t b USING (k)") == ""
    said = notices(shell, capsys, "SELECT /*+ orderd */ * FROM t a FULL JOIN [broadcast] t b USING (k)")
    assert 'orderd was not understood: unknown hint; did you mean "ORDERED"' in said
    assert "[broadcast]_1 was not used: every task" in said


def test_the_magic_gives_its_own_session(shell, client, capsys):
    del shell.user_ns["session"]
    with client.as_current():
        joinsql(shell, "SET exec.shuffle_partitions = 3")
        shell.run_cell("own = %joinsql").raise_error()
        own = shell.user_ns.pop("own")
        assert own.settings["exec.shuffle_partitions"] == 3
        assert own.dashboard_link in capsys.readouterr().out and own.dashboard_link in own._repr_html_()
        own.close()
        assert "closed" in own._repr_html_() and len(joinsql(shell, "FROM t")) == 2
    with pytest.raises(UsageError, match="start a cell with"):
        shell.run_line_magic("joinsql", "SELECT 1")


def test_a_result_is_a_plain_dataframe(shell):
    result = joinsql(shell, "SELECT '<td>' AS v")
    assert type(result) is pd.DataFrame and pickle.loads(pickle.dumps(result)).equals(result)
    assert "&lt;td&gt;" in result._repr_html_()


def test_an_error_shows_its_message_and_tb_shows_the_rest(shell, capsys):
    error = shell.run_cell("session.sql('SELECT nope')").error_in_exec
    assert capsys.readouterr().out == f"{type(error).__name__}: {error}\n"
    shell.run_cell("%tb")
    assert "session.py" in capsys.readouterr().out


def test_details_display_as_they_print(shell, session):
    frame = pd.DataFrame({"k": [1]})
    with session.client.as_current():
        for explanation in (session.sql("SELECT 1").explain(), js.explain_frame(js.merge(frame, frame))):
            shown, _ = shell.display_formatter.format(details := explanation.details())
            assert shown == {"text/plain": details}
