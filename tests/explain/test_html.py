"""The views for notebooks."""

import re
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from joinshuffle.explain.key_distribution import KeyDistribution

TEXT = "<img src=x onerror=alert(1)>"
TAGS = {"div", "style", "p", "b", "span", "code", "table", "thead", "tbody", "tr", "th", "td"}


def parsed(shown):
    """Well-formed, and with nothing that runs or loads."""
    html = shown._repr_html_()
    root = ElementTree.fromstring(html)
    assert {element.tag for element in root.iter()} <= TAGS and "url(" not in html
    return root


def test_users_text_stays_text(session):
    session.register(TEXT, pa.table({TEXT: [TEXT] * 400}), partitions=2)
    frame = session.sql(f'SELECT /*+ BUILD("{TEXT}2") */ 1 FROM "{TEXT}" a JOIN [shuffle] "{TEXT}" b USING ("{TEXT}")')
    profile = frame.analyze()
    assert TEXT in profile.findings[0].message
    for shown in (frame.explain(), profile, frame.compare({TEXT: {}}), session.table(TEXT).distribution(TEXT)):
        assert TEXT in "".join(parsed(shown).itertext())


def test_the_tree_marks_exchanges_and_heavy_operators(session):
    session.register("t", pa.table({"k": np.arange(1000)}), partitions=2)
    frame = session.sql("SELECT a.k FROM t a JOIN [shuffle] t b ON a.k = b.k")
    for shown in (frame.explain(), frame.analyze()):
        root = parsed(shown)
        assert [badge.text for badge in root.findall(".//span[@class='badge']")] == ["⇄ hash"] * 2
        assert "[shuffle]_1Used" in "".join(root.itertext())
    assert parsed(frame.explain()).findall(".//tr[@class='heavy']")


def test_one_tall_bar_shows_among_thousands():
    rows = [10] * 2000
    rows[1234] = 500
    bars = parsed(KeyDistribution(["k"], rows, [])).findall(".//div[@title]")
    tallest = max(bars, key=lambda bar: float(re.search(r"height: ([\d.]+)", bar.get("style"))[1]))
    assert len(bars) <= 300 and tallest.get("title").startswith("partition 1234: 500 rows")
