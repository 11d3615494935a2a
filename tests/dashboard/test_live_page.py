"""What the Joins page says while a query runs or is stuck, and however it ends."""

import asyncio
import concurrent.futures
import contextlib
import os
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, Status
from playwright.sync_api import expect
from support.faults import pool_of
from support.harness import configure, register
from support.joins_page import SKEWED, Stuck, chart, kept, latest_once, register_sales
from support.reverse_proxy import reverse_proxy

import joinshuffle as js
from joinshuffle.cluster import survey
from joinshuffle.cluster.interruption import Interrupted
from joinshuffle.dashboard import document
from joinshuffle.dashboard import page as page_module
from joinshuffle.execution.driver import roster, run, submissions
from joinshuffle.execution.driver.page_entries import HistoryLink
from joinshuffle.execution.driver.runner import Runner
from joinshuffle.execution.exchange.inboxes import Inbox
from joinshuffle.explain import snapshot
from joinshuffle.explain.advice.findings import Finding

# It returns the parts of the page that are wider than their room, or than the window.
TOO_WIDE = """parts => parts
    .filter(part => part.scrollWidth > part.clientWidth + 1 || part.getBoundingClientRect().right > innerWidth)
    .map(part => part.className)"""


@pytest.fixture(scope="module")
def pool():
    with pool_of(0) as started:
        started.add(threads=8)  # No task then queues behind one that is stuck.
        yield started


@pytest.fixture
def session(pool, monkeypatch):
    monkeypatch.setattr(run, "_REPORT_SECONDS", 0.1)
    monkeypatch.setattr(submissions, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(roster, "SURVEY_SECONDS", 0.05)
    monkeypatch.setattr(document, "_REFRESH_MILLISECONDS", 300)
    with js.connect(pool.client) as opened:
        yield opened


def hot_partition(session):
    return session.sql("SELECT HASHAMP(HASHBUCKET(HASHROW(777)))").to_arrow()[0][0].as_py()


def is_stuck(entry):
    return entry["state"] == "running" and any(0 < join["done"] == join["partitions"] - 1 for join in entry["joins"])


def test_a_stuck_join_names_its_partition_and_its_key(session, page, monkeypatch, screenshot):
    register_sales(session)
    session.set("exec.enable_adaptive", False)
    heavy, rows = hot_partition(session), session.sql(SKEWED).analyze().to_dict()["joins"][0]["partition_rows"]
    page.goto(session.dashboard_link)
    for ending in ["cancelled", "failed"]:
        with monkeypatch.context() as patch, Stuck(patch, heavy).running(session.sql(SKEWED)) as query:
            expect(page.locator(".partitions")).to_contain_text(
                re.compile(rf"7 of 8\.\s+Now running: partition {heavy}\.")
            )
            expect(page.locator(".state")).to_have_text("running")
            expect(page.locator(".now")).to_contain_text("sales_products: 7 of 8 done, 1 running")
            expect(page.locator(".stages tr").nth(1)).to_contain_text("1 running")
            assert chart(page, "rows", "middle", renderer=1) == [heavy]
            screenshot("stuck")
            for state in ["running", ending]:
                if state == ending:
                    query.end(ending)
                expect(page.locator(".state")).to_have_text(state)
                expect(page.locator(".partitions b")).to_contain_text(f"{heavy} is the heaviest, with {max(rows):,}")
                expect(page.locator(".findings")).to_contain_text(re.compile("777.*SET exec.enable_adaptive", re.S))
                expect(page.locator(".joins .shown")).to_contain_text(re.compile(r"7 of 8\s*200,000\s*50,000"))
                assert chart(page, "rows") == rows
        expect(page.locator(".partitions")).not_to_contain_text("running")
    expect(page.locator(".error")).to_have_text("The disk is full.")
    screenshot("failed")

    session.set("exec.enable_adaptive", True)
    with Stuck(monkeypatch, 0).running(session.sql(SKEWED)):
        expect(page.locator(".changes")).to_contain_text("hot keys split")
        expect(page.locator(".now")).to_contain_text("7 of 8 done, 1 running")
        expect(page.locator(".findings .problem")).to_have_count(0)


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", 4))))
def test_the_counted_input_is_what_a_partition_takes(session, monkeypatch, seed):
    """The smaller tables travel as blocks, and the larger ones are routed."""
    rng, size = np.random.default_rng(seed), [20_000, 100_000][seed % 2]
    keys = np.where(rng.random(size) < 0.7, 777, rng.integers(0, size, size))
    tables = {"l": pa.table({"k": pa.array(keys, mask=rng.random(size) < 0.01)}), "r": pa.table({"k": range(size)})}
    register(session, tables, partitions=int(rng.integers(1, 4)))
    configure(session, {"exec.shuffle_partitions": int(rng.integers(3, 9)), "exec.enable_adaptive": False})
    session.set("planner.memory.max_query_memory_per_node", "1MiB" if seed % 4 > 1 else "auto")
    frame = session.sql(f"SELECT * FROM l {rng.choice(['LEFT', 'FULL'])} JOIN [shuffle] r USING (k)")
    with Stuck(monkeypatch, hot_partition(session)).running(frame) as query:
        live = latest_once(session, is_stuck)
        assert live["joins"][0]["bars"]["rows"] == query.end().to_dict()["joins"][0]["partition_rows"]
    assert "777" in live["findings"][0]["message"]


def test_an_uncounted_side_makes_no_skew(session, monkeypatch):
    session.register("l", pa.table({"k": range(200_000)}), distributed_by="k", buckets=4)
    session.register("r", pa.table({"k": range(0, 200_000, 4)}))
    session.set("planner.broadcast_limit", 0)
    frame = session.sql("SELECT * FROM l LEFT JOIN r USING (k)")
    frame.analyze()
    with Stuck(monkeypatch, 1).running(frame):
        live = latest_once(session, is_stuck)
    assert live["joins"][0]["counted_sides"] == ["build"] and live["joins"][0]["skew"] < 5 and not live["findings"]


def test_readers_are_not_handed_the_counts(session, monkeypatch):
    receipts, start = [], Inbox.__init__
    monkeypatch.setattr(Inbox, "__init__", lambda *given: (receipts.extend(given[2]), start(*given))[1])
    register_sales(session)
    configure(session, {"exec.shuffle_partitions": 200, "exec.enable_adaptive": False})
    session.sql(SKEWED).analyze()
    assert receipts and all(receipt.partition_rows is None for receipt in receipts)


def test_a_quick_query_does_not_wait_for_its_report(session, monkeypatch):
    monkeypatch.setattr(run, "_REPORT_SECONDS", 600)
    texts = [f"SELECT {number}" if number % 3 == 0 else f"SELECT unknown{number}" for number in range(12)]
    with monkeypatch.context() as patch:
        patch.setattr(HistoryLink, "flush", lambda _: pytest.fail("it waited"))
        for text in texts:
            with contextlib.suppress(js.Error):
                session.sql(text).to_arrow()
    assert [entry["sql"] for entry in kept(session)[:12]] == texts[::-1]


def test_each_query_has_one_entry_and_no_other_statement_has_any(session, page, monkeypatch, tmp_path, screenshot):
    pq.write_table(pa.table({"k": [1, 1]}), tmp_path / "t.parquet")
    session.register("t", tmp_path / "t.parquet")
    complete, causes = Runner.complete, ["a worker left"]

    def interrupted_once(*arguments, **options):
        complete(*arguments, **options)
        if causes:
            raise Interrupted(causes.pop())

    monkeypatch.setattr(Runner, "complete", interrupted_once)
    frame = session.sql("SELECT k FROM t")
    frame.to_arrow()
    for statement in ["EXPLAIN ANALYZE SELECT 2", "EXPLAIN SELECT 3", "SET exec.fallback = true", "SHOW SETTINGS"]:
        session.sql(statement).to_arrow()
    page.goto(session.dashboard_link)
    expect(page.locator(".sql pre")).to_have_text("EXPLAIN ANALYZE SELECT 2")

    with pytest.raises(js.Error):
        session.table("t").join(session.table("t").alias("u"), on="k", validate="m:1").to_arrow()
    (tmp_path / "t.parquet").unlink()
    for refused in [frame.to_arrow, lambda: session.sql("SELEC 1"), lambda: session.sql("SELECT * FROM nowhere")]:
        with pytest.raises(js.Error):
            refused()
    expect(page.locator(".error")).to_contain_text("nowhere")
    expect(page.locator(".state")).to_have_text("refused")
    screenshot("refused")
    labels = ["refused: SELECT * FROM nowhere", "refused: SELEC 1", "refused: SELECT k FROM t", "refused: ( session"]
    labels += ["finished: A check of the keys", "finished: EXPLAIN ANALYZE SELECT 2", "finished: SELECT k FROM t"]
    shown = page.locator(".pick-query option").all_text_contents()[1:8]
    assert all(label in option for label, option in zip(labels, shown, strict=True)), shown
    page.locator(".pick-query select").select_option(index=7)
    expect(page.locator(".status")).to_contain_text("The query started again because a worker left.")


def test_the_choice_outlasts_a_reload_behind_a_proxy_in_a_narrow_window(session, page, screenshot):
    register_sales(session)
    session.set("exec.enable_adaptive", False)
    sql = f"{SKEWED}\nJOIN [shuffle] (SELECT id FROM products) again ON again.id = price"
    session.sql(sql).analyze()
    page.set_viewport_size({"width": 700, "height": 900})
    with reverse_proxy(session.dashboard_link, "/user/ada/proxy/8787") as (link, strays):
        page.goto(link)
        page.locator(".pick-query select").select_option(index=1)
        page.locator(".pick-join select").select_option(index=2)
        expect(page).to_have_url(re.compile(re.escape(link) + r"\?query=\w+&join=\w+\.2$"))
        session.sql("SELECT 'later'").to_arrow()
        page.reload()
        expect(page.locator(".sql pre")).to_have_text(sql)
        expect(page.locator(".joins .shown")).to_contain_text(re.compile(r"^\s*2\. "))
        expect(page.locator(".bk-Figure")).to_have_count(2)
        assert page.locator(".rows, .bk-Figure, .suggestion, .sql pre, select").evaluate_all(TOO_WIDE) == []
        assert all(plot.bounding_box()["width"] > 400 for plot in page.locator(".bk-Figure").all())
        screenshot("narrow")

        page.locator(".pick-query select").select_option(index=0)
        expect(page.locator(".sql pre")).to_have_text("SELECT 'later'")
        expect(page).to_have_url(link)
        page.goto(f"{link}?query=forgotten")
        expect(page.locator(".notice")).to_contain_text("no longer has that query")
        expect(page.locator(".sql pre")).to_be_hidden()
    assert set(strays) <= {"/favicon.ico"}


def test_a_suggestion_is_copied_exactly_or_not_offered(session, page, monkeypatch, screenshot):
    whole = "\nSELECT a, -- a comment\n\t'<b>  &amp; $$x$$ \"q\"\r\n' AS b\nFROM t WHERE " + "a <> 1 AND " * 150 + "b"
    texts = [whole, "SELECT * FROM t WHERE url = 'https://me:hunter2@example.com'", "SELECT '\0'", "x " * 60_000]
    monkeypatch.setattr(snapshot, "findings", lambda *_: [Finding("skew", "It is slow.", text) for text in texts])
    session.sql("SELECT 1").to_arrow()
    page.add_init_script("delete Navigator.prototype.clipboard")  # It is missing on plain http, but for loopback.
    page.goto(session.dashboard_link)
    expect(page.locator(".findings .problem", has_text="so it is not shown")).to_have_count(3)
    assert page.locator(".suggestion code").text_content() == whole and "hunter2" not in str(kept(session)[0])
    assert "-- a comment\n" in page.locator(".suggestion code").inner_text()
    page.get_by_role("button", name="Copy").click()
    screenshot("suggestion")
    page.evaluate("document.addEventListener('paste', event => window.pasted = event.clipboardData.getData('text'))")
    page.keyboard.press("ControlOrMeta+V")
    assert page.wait_for_function("window.pasted").json_value() == whole


def test_a_suggestion_from_the_page_gives_the_same_rows_and_clears_its_finding(session, page):
    register_sales(session)
    sql = "SELECT SUM(price) -- of cheap ones\nFROM products JOIN [broadcast] sales ON product = id -- all\n"
    frame = session.sql(f"{sql}WHERE price < 9000 AND '{'long  ' * 60}' <> ''")
    expected = frame.to_arrow()
    page.goto(session.dashboard_link)
    expect(page.locator(".suggestion")).to_have_count(len(frame.profile.findings))
    assert "flipped_join" in [finding.kind for finding in frame.profile.findings]
    for finding, text in zip(frame.profile.findings, page.locator(".suggestion code").all_inner_texts(), strict=True):
        assert (pasted := session.sql(text)).to_arrow() == expected
        assert finding.kind not in [left.kind for left in pasted.profile.findings]


def set_status(pool, status):
    async def change():
        pool.workers[0].status = status
        while pool.client.cluster.scheduler.workers[pool.workers[0].address].status != status:
            await asyncio.sleep(0.01)

    pool.client.sync(change)


def test_a_query_reports_while_its_table_waits_to_be_sent(session, pool, monkeypatch):
    session.register("t", pa.table({"k": range(10)}))
    frame, start = session.sql("SELECT SUM(k) FROM t"), Runner.__init__
    monkeypatch.setattr(Runner, "__init__", lambda *given: (start(*given), set_status(pool, Status.paused))[0])
    with Stuck(monkeypatch, None).running(frame) as query:
        try:
            assert "is paused" in latest_once(session, lambda entry: entry["is_waiting"])["trouble"]
        finally:
            set_status(pool, Status.running)
        assert query.end().result_rows == 1


def test_trouble_in_the_cluster(session, page, monkeypatch, screenshot):
    monkeypatch.setattr(survey, "STALL_SECONDS", 40)
    monkeypatch.setattr(page_module, "UNREACHABLE_SECONDS", 1)
    complete, faults = Runner.complete, []

    def then_fault(*arguments, **options):
        complete(*arguments, **options)
        if faults:
            faults.pop()()

    monkeypatch.setattr(Runner, "complete", then_fault)
    with pool_of(1) as pool, js.connect(pool.client) as own, concurrent.futures.ThreadPoolExecutor(1) as threads:
        register_sales(own)
        own.sql(SKEWED).analyze()
        page.goto(own.dashboard_link)
        faults.append(lambda: set_status(pool, Status.paused))
        paused = threads.submit(own.sql(SKEWED).analyze)
        expect(page.locator(".state")).to_have_text("waiting")
        expect(page.locator(".status")).to_contain_text("is paused for lack of memory")
        screenshot("paused")
        pool.crash()
        expect(page.locator(".status")).to_contain_text("the cluster has none")
        pool.add()
        paused.result()
        expect(page.locator(".state")).to_have_text("finished")
        expect(page.locator(".status")).to_contain_text(re.compile("Redone: . tasks? of stage1"))
        expect(page.locator(".stages tr", has_text="stage1")).to_contain_text("redone")
        expect(page.locator(".pick-query option")).to_have_count(3)
        screenshot("redone")

        with Client(pool.client.cluster, set_as_default=False) as leaving:
            (history := HistoryLink(leaving)).entry("SELECT 'abandoned'").report("")
            history.flush()
        expect(page.locator(".state")).to_have_text("lost")

        own._engine.history.entry("SELECT 'under way'").report("")
        expect(page.locator(".running")).to_be_visible()
        expect(page.locator(".unreachable")).to_be_hidden()
    expect(page.locator(".unreachable")).to_be_visible()
    expect(page.locator(".running")).to_be_hidden()
    expect(page.locator(".unknown")).to_be_visible()
    screenshot("dead")
