"""A saved profile opens as it was, in this release and every later one, and any other file is refused."""

import json
import os
import random
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import joinshuffle as js

SAMPLES = Path(__file__).parent / "saved_profiles"
SAMPLE = SAMPLES / "version_1.json"
TEXT = '<b>Zoë\'s $5 "shop"</b>'


def views(profile):
    return str(profile), profile.to_dict(), profile.findings, profile.seconds, profile._repr_html_()


def reopened(profile, path):
    profile.save(path)
    loaded = js.load_profile(path)
    assert isinstance(loaded, js.Profile) and views(loaded) == views(profile)
    return loaded


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1",
        "SELECT /*+ BUILD(nobody) what(x) */ COUNT(*) FROM t a JOIN [shuffle] t b ON a.s = b.s JOIN t c ON a.k = c.k",
        "SELECT /*+ SET_VAR(exec.max_hash_table_size=50) */ * FROM t a LEFT JOIN t b USING (k)",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r JOIN t ON n = k WHERE n < 3) SELECT * FROM r",
    ],
)
def test_a_loaded_profile_equals_the_original(session, tmp_path, sql):
    session.register("t", pa.table({"k": np.arange(400), "s": [TEXT] * 400}), partitions=2)
    loaded = reopened(session.sql(sql).analyze(), tmp_path / "first.json")
    loaded.save(str(tmp_path / "second.json"))
    assert (tmp_path / "first.json").read_bytes() == (tmp_path / "second.json").read_bytes()
    assert "<b>Zo" not in loaded._repr_html_()


def test_the_profile_of_a_dask_dataframe(client, tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"k": [1, 2, 2]}), npartitions=2)
    with client.as_current():
        merged = js.analyze_frame(js.merge(frame.map_partitions(lambda part: part), frame, on="k"))
        for profile in (merged, js.analyze_frame(frame)):
            assert reopened(profile, tmp_path / "p.json").left_to_dask == profile.left_to_dask
    assert merged.to_dict()["joins"][0]["multiply_matched_probe_rows"] == 2


def test_credentials_stay_out(session, tmp_path):
    session.register("t", pa.table({"url": ["x"]}))
    session.sql("SELECT * FROM t WHERE url = 'https://me:hunter2@host/a?sig=abc123'").analyze().save(tmp_path / "p")
    text = (tmp_path / "p").read_text()
    assert "host/a" in text and "hunter2" not in text and "abc123" not in text


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.stem)
def test_every_version_still_opens(path):
    """The samples were written by the releases of their versions. Never change or regenerate one."""
    profile = js.load_profile(path)
    (join,) = profile.to_dict()["joins"]
    assert (join["probe_rows"], join["unmatched_probe_rows"], join["multiply_matched_probe_rows"]) == (1000, 300, 400)
    assert [finding.kind for finding in profile.findings] == ["explosion"] and profile.result_rows == 1
    for shown in (str(profile), profile._repr_html_()):
        assert "300 of them unmatched" in shown and "[shuffle]_1" in shown and "BUILD(nobody)" in shown


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=4, sort_keys=True, ensure_ascii=False)
    (tmp_path / "p.json").write_text(text, encoding, newline="\r\n")
    assert views(js.load_profile(tmp_path / "p.json")) == views(js.load_profile(SAMPLE))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99 .* Upgrade"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "damaged: version is not a count"),
        (lambda text: text[:900], "damaged: it is not valid JSON"),
        (lambda text: text.replace('"tasks"', '"jobs"'), r"damaged: queries\[0\].tasks is missing"),
        (lambda text: text.replace('"depth": 2', '"depth": 2000000000000'), "damaged: an operator lies deeper"),
        (lambda text: json.dumps(js.load_profile(SAMPLE).to_dict()), "not a profile"),
        (lambda text: "[1]", "not a profile"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: "", "empty"),
    ],
)
def test_other_files_are_refused(tmp_path, change, message):
    (tmp_path / "p.json").write_text(change(SAMPLE.read_text()))
    with pytest.raises(js.Error, match=message):
        js.load_profile(tmp_path / "p.json")


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_any_wrong_value_is_refused_or_shown(tmp_path):
    rng, refusals = random.Random(0), 0
    for _ in range(int(os.environ.get("JOINSHUFFLE_SEEDS", 150))):
        content = json.loads(SAMPLE.read_text())
        parent, key = rng.choice(list(places(content)))
        parent[key] = rng.choice([None, True, -5, 0, 10**300, 10**400, float("nan"), 1e308, -0.5, "x", [], {}, [None]])
        (tmp_path / "p.json").write_text(json.dumps(content))
        try:
            profile = js.load_profile(tmp_path / "p.json")
        except js.Error:
            refusals += 1
        else:
            assert "PhysicalResultSink" in views(profile)[0]
    assert refusals


def test_bad_paths_are_refused(tmp_path):
    profile = js.load_profile(SAMPLE)
    for path in (tmp_path, tmp_path / "no" / "p.json", "memory://me:hunter2@folder/p.json", "", None, 3):
        for call in (profile.save, js.load_profile):
            with pytest.raises(js.Error) as refusal:
                call(path)
            assert "hunter2" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "p.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(js.Error, match="No space left"):
        js.load_profile(SAMPLE).save(tmp_path / "p.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
