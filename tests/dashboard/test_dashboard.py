"""The Joins page: where it is served, what it keeps, and what a browser shows."""

import json
import logging
import re
import subprocess
import sys
import urllib.request

import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from playwright.sync_api import expect
from support.joins_page import SKEWED, chart, kept, register_sales

import joinshuffle as js
from joinshuffle.dashboard import history
from joinshuffle.explain.join_snapshot import Partition, bars


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        return page.read().decode()


def in_process(dashboard_address="127.0.0.1:0", **scheduler):
    options = {"host": "127.0.0.1", "protocol": "tcp://", "processes": False, "memory_limit": 0}
    # Without a dashboard, Dask still serves its other routes, by default on every interface.
    scheduler = {"dashboard_address": "127.0.0.1:0"} | scheduler
    return LocalCluster(n_workers=1, dashboard_address=dashboard_address, scheduler_kwargs=scheduler, **options)


def test_a_fault_in_a_report_does_not_fail_its_query(session, monkeypatch, caplog):
    monkeypatch.setattr("joinshuffle.explain.snapshot.findings", lambda *_: 1 / 0)
    assert session.sql("SELECT COUNT(*) FROM range(5)").to_arrow()[0].to_pylist() == [5]
    assert kept(session)[0]["state"] == "finished" and "ZeroDivisionError" in caplog.text


def test_a_browser_shows_skew_and_what_was_done(session, page):
    register_sales(session)
    split = session.sql(SKEWED).analyze().to_dict()["joins"][0]
    page.goto(session.client.dashboard_link.removesuffix("status") + "workers")
    page.get_by_role("link", name="Joins", exact=True).click()
    expect(page.locator(".state")).to_have_text("finished")
    expect(page.locator(".sql pre")).to_have_text(SKEWED)
    expect(page.locator(".plan pre")).to_contain_text("hashJoin")
    expect(page.locator(".joins .shown")).to_contain_text(re.compile("sales.*products"))
    expect(page.locator(".hot_keys tr", has_text="777")).to_contain_text("split over all tasks")
    expect(page.locator(".changes")).to_contain_text("hot keys split over all tasks: 777")
    expect(page.locator(".stages table")).to_contain_text("8 of 8")
    expect(page.locator(".workers tr", has_text="tcp://")).to_have_count(2)
    expect(page.locator(".workers table")).to_contain_text("iB")
    expect(page.locator(".problem")).to_have_count(0)
    assert chart(page, "rows") == split["partition_rows"]
    assert chart(page, "seconds") == pytest.approx(split["partition_seconds"], abs=1e-5)

    session.set("exec.enable_adaptive", False)
    session.sql(SKEWED).analyze()
    expect(page.locator(".problem")).to_contain_text("SET exec.enable_adaptive = true")
    expect(page.locator(".hot_keys tr", has_text="777")).to_contain_text("left in one task")

    page.locator(".pick-query select").select_option(index=2)
    expect(page.locator(".hot_keys tr", has_text="777")).to_contain_text("split over all tasks")


def test_users_text_stays_text(session, page):
    markup = "<i class=planted>$$x^2$$</i>"
    register_sales(session, lambda ids: pa.array([markup if n == 777 else f"product {n}" for n in ids]))
    session.register(markup, session.table("sales").to_arrow(), partitions=2)
    sql = SKEWED.replace("FROM sales", f'FROM "{markup}" sales')
    page.goto(session.dashboard_link.removesuffix("joins") + "individual-joins")
    session.sql(sql).analyze()
    for part in [".sql pre", ".plan pre", ".joins table", ".hot_keys table", ".pick-query select", ".pick-join select"]:
        expect(page.locator(part)).to_contain_text(markup)
    with pytest.raises(js.Error):
        session.sql(f"SELECT CAST(product AS INT) FROM \"{markup}\" WHERE product LIKE '<%'").to_arrow()
    expect(page.locator(".state")).to_have_text("failed")
    expect(page.locator(".problem")).to_contain_text(markup)
    expect(page.locator(".planted, mjx-container")).to_have_count(0)


@pytest.mark.parametrize("prefix", ["", "/behind/proxy"])
def test_the_page_is_added_once_and_silently(prefix, caplog):
    with in_process(http_prefix=prefix) as cluster, Client(cluster, set_as_default=False) as client:
        root = client.dashboard_link.removesuffix("/status") + prefix
        before = json.loads(get(f"{root}/individual-plots.json"))
        caplog.clear()
        js.connect(client).close()
        js.connect(client).close()
        client.unregister_scheduler_plugin("joinshuffle")
        with js.connect(client) as session:
            assert session.dashboard_link == f"{root}/joins"
            assert get(session.dashboard_link).count('href="joins"') == 1
        assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
        assert get(f"{root}/workers").count('href="joins"') == 1
        assert json.loads(get(f"{root}/individual-plots.json")) == before | {"Individual Joins": "/individual-joins"}
        assert len(cluster.scheduler.http_application.applications) == 2


def test_a_scheduler_without_a_dashboard():
    with in_process(None) as cluster, js.connect(cluster) as session:
        assert session.dashboard_link is None
        assert session.sql("SELECT 1").to_arrow().num_rows == 1


def test_importing_joinshuffle_leaves_the_page_alone():
    code = "import sys, joinshuffle.api.session; "
    code += "assert not {'bokeh.models', 'joinshuffle.dashboard.page'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_scheduler_gets_no_credentials_and_no_long_text(session):
    url = "https://me:hunter2@example.com/a?token=hunter2"
    session.register("links", pa.table({"url": [url]}))
    with pytest.raises(js.Error, match="hunter2"):
        session.sql(f"SELECT CAST(url AS INT) FROM links WHERE url = '{url}' -- {'long ' * 50_000}").to_arrow()
    latest = kept(session)[0]
    assert "https://***@example.com/a?***" in latest["sql"] and "***" in latest["error"]
    assert "hunter2" not in json.dumps(latest) and len(json.dumps(latest)) < 15_000


def test_one_heavy_partition_shows_among_thousands():
    partitions = [Partition(10, 0.1, "done")] * 2000
    partitions[1234] = Partition(9000, 5.0, "running")
    drawn = bars(partitions)
    heavy = drawn["rows"].index(9000)
    assert len(drawn["rows"]) <= 125 and drawn["first"][heavy] <= 1234 <= drawn["last"][heavy]
    assert [at for at, state in enumerate(drawn["state"]) if state != "done"] == [heavy]
    assert bars(partitions[1233:1235])["rows"] == [10, 9000]


@pytest.mark.parametrize(("padding", "count"), [(0, history.MOST_QUERIES), (1_000_000, 4)])
def test_history_is_bounded_and_keeps_what_still_runs(padding, count):
    recent = history.History()
    for number in range(60):
        recent.record(json.dumps({"id": "slow", "state": "running", "sql": "x" * padding}))
        recent.record(json.dumps({"id": str(number), "state": "finished", "sql": "x" * padding}))
    ids = [entry.snapshot["id"] for entry in recent.latest_first()]
    assert (len(ids), ids[0], ids[-1]) == (count, "59", "slow")


def test_a_query_whose_client_is_silent_is_lost(monkeypatch):
    recent = history.History()
    for state in ["running", "finished"]:
        recent.record(json.dumps({"id": state, "state": state, "is_waiting": False}))
    assert [entry.state for entry in recent.latest_first()] == ["finished", "running"]
    monkeypatch.setattr(history, "SILENT_SECONDS", -1)
    assert [entry.state for entry in recent.latest_first()] == ["finished", "lost"]
