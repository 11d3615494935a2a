"""The pass over a table's text: where it runs, how often, and that its parts add up to the whole."""

import csv
import gzip
import io
import os
import random
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from distributed import get_client
from support.harness import local_cluster, rows
from support.object_store import serving
from support.source_samples import collected, split_rows
from support.text_files import shrink_blocks

import joinshuffle as js
from joinshuffle.sources import open_table
from joinshuffle.sources.files import fingerprints
from joinshuffle.sources.files.listing import Listing
from joinshuffle.sources.json.json_format import JsonFormat
from joinshuffle.sources.text import text_survey
from joinshuffle.sources.text.text_blocks import TextFiles
from joinshuffle.sources.text.text_table import TextTable

both_formats = pytest.mark.parametrize("suffix", ["csv", "jsonl"])


def content(suffix, numbers):
    lines = ["n", *map(str, numbers)] if suffix == "csv" else [f'{{"n": {n}}}' for n in numbers]
    return "\n".join(lines).encode() + b"\n"


def total(session):
    return rows(session.sql("SELECT COUNT(*), SUM(n) FROM t").to_arrow())[0]


@pytest.fixture
def opened(monkeypatch):
    """Gives the names of the files that this process has opened as text."""
    names, open_text = [], TextFiles.open
    monkeypatch.setattr(TextFiles, "open", lambda self, file: names.append(file.name) or open_text(self, file))
    return names


@pytest.mark.parametrize("seed", range(int(os.environ.get("JOINSHUFFLE_SEEDS", 8))))
def test_parts_add_up_although_quoted_text_looks_like_rows(tmp_path, monkeypatch, seed):
    pick = random.Random(seed)
    ending, footer = pick.choice(["\n", "\r\n", "\r"]), pick.choice([0, 0, 1, 90])
    texts = ["".join(pick.choices(['"', "é", "\r\n", "1,x\n" * 5, "y" * 99], k=pick.randint(1, 6))) for _ in range(60)]
    csv.writer(buffer := io.StringIO(), lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC).writerows(enumerate(texts))
    text = f"skipped{ending}" * 70 + f"n,s{ending}" + buffer.getvalue()
    (path := tmp_path / "t.csv").write_bytes((text + f"the end{ending}" * footer).encode())
    shrink_blocks(monkeypatch, part_bytes=pick.randint(50, 500))
    table = open_table(path, csv={"skip_rows": 70, "skip_footer": footer})
    assert collected(table).to_pydict() == {"n": list(range(60)), "s": texts}
    assert (table.rows, table.sample(["n"]).arrays[0].to_pylist()) == (60, list(range(60)))

    path.write_bytes(f"{text}1,2,3{ending}4,x{ending}".encode())
    with pytest.raises(js.Error, match=f"line {len(text.encode().splitlines()) + 1}: '1,2,3'"):
        open_table(path, csv={"skip_rows": 70})


@pytest.mark.parametrize(
    ("first", "last", "options", "message"),
    [
        ("1", "1.234", {}, "line 303: '1.234'.*two ways"),
        ("0.5", "9007199254740993", {}, "line 303.*lose digits"),
        ("1.5", "1,5", {"types": {"x": "double"}}, "line 303: '1,5' in column x is not a double"),
    ],
)
def test_a_doubt_between_parts_names_its_line(tmp_path, monkeypatch, first, last, options, message):
    shrink_blocks(monkeypatch)
    (tmp_path / "t.csv").write_text(f"k;x\na;{first}\n" + "a;1\n" * 300 + f"a;{last}\n" + "a;1\n" * 300)
    with pytest.raises(js.Error, match=message):
        open_table(tmp_path, csv=options)


@both_formats
def test_the_client_reads_no_text(session, tmp_path, monkeypatch, opened, suffix):
    monkeypatch.setattr(text_survey, "PART_BYTES", 100_000)
    (tmp_path / f"a.{suffix}").write_bytes(content(suffix, range(50_000)))
    session.register("t", tmp_path)
    (tmp_path / f"b.{suffix}.gz").write_bytes(gzip.compress(content(suffix, [0.5])))
    assert (total(session), opened) == ((50_001, sum(range(50_000)) + 0.5), [])
    (tmp_path / f"a.{suffix}").write_bytes(content(suffix, [*range(50_000), "1,2"]))
    with pytest.raises(js.Error, match=rf"a\.{suffix}, line {50_001 + (suffix == 'csv')}:"):
        total(session)


@both_formats
def test_only_new_and_changed_files_are_read_again(tmp_path, opened, suffix):
    for name, numbers in {"a": [1], "b": [2], "c": [0.5]}.items():
        (tmp_path / f"{name}.{suffix}").write_bytes(content(suffix, numbers))
    table = open_table(tmp_path)
    opened.clear()
    (tmp_path / f"c.{suffix}").rename(tmp_path / "_gone")
    for name in "bd":
        (tmp_path / f"{name}.{suffix}").write_bytes(content(suffix, [7]))
    fresh = table.refreshed()
    assert opened == [f"/b.{suffix}", f"/d.{suffix}"]
    assert (table.schema.types, fresh.schema.types) == (["double"], ["int64"])
    assert collected(fresh)["n"].to_pylist() == fresh.sample(["n"]).arrays[0].to_pylist() == [1, 7, 7]


@both_formats
def test_a_file_is_inflated_once_to_register_and_once_to_scan(tmp_path, opened, suffix):
    for name, count in {"a": 260_000, "b": 10}.items():
        (tmp_path / f"{name}.{suffix}.gz").write_bytes(gzip.compress(content(suffix, range(count)), 1))
    table = open_table(tmp_path)
    assert table.distinct("n") == pytest.approx(260_000, rel=0.2)
    assert len(collected(table, splits=table.splits(table.partitions(8)))) == 260_010
    assert opened == [f"/a.{suffix}.gz", f"/b.{suffix}.gz"] * 2
    assert split_rows(open_table(tmp_path, partitions=2)) == pytest.approx([130_005] * 2, rel=0.05)


def test_the_sample_is_even_over_parts_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr(text_survey, "PART_BYTES", 300_000)
    (tmp_path / "a.csv").write_bytes(content("csv", range(150_000)))
    table = open_table(tmp_path)
    (tmp_path / "b.csv").write_bytes(content("csv", range(150_000, 200_000)))
    numbers = table.refreshed().sample(["n"]).arrays[0].to_numpy()
    assert (len(numbers), (numbers >= 150_000).mean()) == (1 << 15, pytest.approx(0.25, abs=0.01))


def test_a_large_file_is_known_without_hashing_all_of_it(tmp_path, monkeypatch):
    (path := tmp_path / "t.csv").write_bytes(b"n\n" + b"1000000\n" * 300_000)
    os.utime(path, (1, 1))
    monkeypatch.delattr(fingerprints, "fingerprint")
    table = open_table(path)
    with path.open("r+b") as stream:
        stream.seek(2 + 8 * 5000)  # between the spots that are hashed
        stream.write(b"2")
    os.utime(path, (1, 1))
    with pytest.raises(js.Error, match="changed"):
        collected(table)
    assert collected(table.refreshed())["n"][5000].as_py() == 2_000_000


def test_s3(session, monkeypatch):
    monkeypatch.setattr(text_survey, "PART_BYTES", 5000)
    with serving() as server:
        for suffix in ("csv", "jsonl"):
            server.files.pipe(f"shop/{suffix}/day=1/a.{suffix}", content(suffix, range(2000)))
            session.register("t", f"s3://shop/{suffix}/", storage_options=server.options)
            server.files.pipe(f"shop/{suffix}/day=2/b.{suffix}.gz", gzip.compress(content(suffix, [5])))
            result = session.sql("SELECT day, SUM(n) FROM t GROUP BY day ORDER BY day").to_arrow()
            assert rows(result) == [(1, sum(range(2000))), (2, 5)]


def test_registering_in_a_task_or_on_the_event_loop(client, tmp_path):
    (tmp_path / "t.csv").write_bytes(content("csv", [1, 2]))

    def count(_):
        return open_table(tmp_path, client=get_client()).rows

    async def count_on_loop():
        return open_table(tmp_path, client=client).rows

    assert client.gather(client.map(count, range(2))) == [2, 2]  # These take all of the cluster's threads.
    assert client.sync(count_on_loop) == 2


@dataclass
class Troubled(JsonFormat):
    """The first worker to open a file dies. Or it sends Ctrl-C to `interrupted`, and then reads a file without end."""

    mark: Path
    interrupted: int | None = None

    def start(self, text, origin):
        start = super().start(text, origin)
        if self.interrupted:
            text.read = lambda size: time.sleep(0.01) or "\n"
            os.kill(self.interrupted, signal.SIGINT)
            return start._replace(pending=b"")
        if not self.mark.exists():
            self.mark.touch()
            os._exit(1)
        return start


def test_no_worker_then_a_lost_one_then_an_interruption(tmp_path):
    (path := tmp_path / "t.jsonl").write_bytes(content("jsonl", [1, 2]))
    listing = Listing.of([str(path)], None)
    with local_cluster(workers=0) as client, js.connect(client) as session:
        session.register("t", path)
        client.cluster.scale(2)
        client.wait_for_workers(2)
        assert TextTable(listing, listing.files(), Troubled(tmp_path / "mark"), None, client).rows == 2
        assert (tmp_path / "mark").exists()
        client.wait_for_workers(2)
        with pytest.raises(KeyboardInterrupt):
            TextTable(listing, listing.files(), Troubled(tmp_path / "mark", os.getpid()), None, client)
        for worker in client.nthreads():  # A worker that still read the endless file would never answer.
            assert client.submit(int, workers=[worker], pure=False).result(60) == 0
        assert total(session) == (2, 3)
