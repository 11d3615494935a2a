"""The notebooks run, and what they say is true on small and large machines."""

import html
import re

import nbclient
import nbformat
import pytest
from support import ROOT
from support.harness import local_cluster
from support.notebooks import ipython_shell

from joinshuffle.cluster.dask_internals.frame_merges import merges_replaced

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def displayed(value):
    return html.unescape(re.sub(r"<style.*?</style>|<[^>]*>", " ", value._repr_html_(), flags=re.DOTALL))


def moved(explanation, kind):
    """Gives the table under each exchange of this kind."""
    return re.findall(rf"⇄ {kind}\s+PhysicalDistribute[^⇄]*?PhysicalOlapScan\[(\w+)\]", displayed(explanation))


def first_joins(out):
    assert out["accelerate-code"].index.size == 4 and "cum_sum" in displayed(out["explain-frame-code"])
    assert out["cell-5"].orders.sum() == 200_000
    assert (moved(out["cell-9"], "replicated"), moved(out["cell-9"], "hash")) == (["customers"], [])
    assert moved(out["cell-11"], "hash") == moved(out["cell-13"], "gather") == ["orders", "customers"]
    assert out["cell-15"].same_rows and out["cell-15"].to_pandas().moved_bytes.nunique() > 1


def tuning_with_hints(out):
    assert moved(out["cell-3"], "hash") == ["t2"]
    assert moved(out["cell-5"], "replicated") == ["t1"] and out["cell-5"].hint_log.used == ["ORDERED", "[broadcast]_1"]
    assert re.search(r"\[broadcast\]_1\s+UnUsed.*orderd\s+SyntaxError", displayed(out["cell-7"]), re.DOTALL)
    assert re.search(r"Scan\[lineitem\].*Scan\[orders\]", displayed(out["cell-11"]), re.DOTALL)
    assert "flipped_join" in displayed(out["cell-13"])
    builds = {
        name: [j["build_tables"] for j in run.to_dict()["joins"]] for name, run in out["cell-15"].profiles.items()
    }
    assert ["orders"] in builds["as written"] and ["orders"] in builds["orders builds"]
    assert ["lineitem"] in builds["lineitem builds"]


def finding_and_fixing_skew(out):
    ((key, rows),) = out["cell-5"].hot_keys
    assert key == (7,) and rows == pytest.approx(200_000, rel=0.01)
    assert out["cell-7"].sales.tolist() == out["cell-5"].rows
    (finding,) = out["cell-9"].findings
    assert finding.kind == "skew" and re.search(r"\b7\b", finding.message)
    *others, tallest = sorted(out["cell-9"].to_dict()["joins"][0]["partition_rows"])
    assert tallest > 5 * max(others)
    skews = out["cell-11"].to_pandas()["skew"]
    assert skews["as written"] > 70 and skews.drop("as written").max() < 10


def joins_larger_than_memory(out):
    assert out["cell-5"]["mode"].tolist() == ["in_memory", "grace"]
    assert [finding.kind for finding in out["cell-7"].findings] == ["spill"]
    assert out["cell-9"].algorithm[0] == "merge" and out["cell-9"].spilled[0] > 0
    assert len({total for cell in ("cell-5", "cell-9", "cell-11") for total in out[cell].total}) == 1


CLAIMS = {
    claims.__name__: claims
    for claims in (first_joins, tuning_with_hints, finding_and_fixing_skew, joins_larger_than_memory)
}


@pytest.fixture(scope="module", params=[2, 16])
def address(request):
    with local_cluster(workers=1, threads=request.param, memory=0, processes=False, protocol="tcp://") as client:
        yield client.scheduler.address


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_claims(path, address, tmp_path, monkeypatch, capsys):
    """On a cluster, as under docker-compose.yml. The outputs are known by the ids of their cells."""
    monkeypatch.setenv("DASK_SCHEDULER_ADDRESS", address)
    monkeypatch.setenv("SHARED_DATA", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    with ipython_shell(tmp_path) as shell, merges_replaced(lambda merge: merge):  # This undoes `accelerate()`.
        runs = {cell.id: shell.run_cell(cell.source) for cell in notebook.cells if cell.cell_type == "code"}
        for run in runs.values():
            run.raise_error()
        with shell.user_ns["session"] as session:
            printed = capsys.readouterr()
            assert session.dashboard_link in printed.out and not printed.err
            if claims := CLAIMS.get(path.stem[2:].replace("-", "_")):
                claims({cell: run.result for cell, run in runs.items()})


def test_a_kernel_runs_the_first_notebook_on_a_cluster_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("DASK_SCHEDULER_ADDRESS", raising=False)
    notebook = nbformat.read(NOTEBOOKS[0], as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("import urllib.request as r; r.urlopen(session.dashboard_link)"))
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
