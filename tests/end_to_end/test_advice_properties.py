"""Every suggestion, copied and run, gives the same rows unless it mends an explosion, and clears its finding."""

import html
import os
import re

import pytest
from support.harness import assert_same_rows, configure, duck, register, rows
from support.joins_page import kept
from support.troubled_queries import KINDS, TABLES, troubled_query

import joinshuffle as js
from joinshuffle.common.templating import render
from joinshuffle.explain.advice import findings, hint_cost

SEEDS = int(os.environ.get("JOINSHUFFLE_SEEDS", 18))


def copied_suggestions(session):
    """Returns the text that a user would copy from the Joins page for each finding of the latest query."""
    page = render("joinshuffle.dashboard", "findings.html", **kept(session)[0])
    page = re.sub(r"\r\n?", "\n", page)  # A browser does this before it parses.
    return [html.unescape(text) for text in re.findall(r"<pre><code>([^<]*)</code></pre>", page)]


def prepared(session, case):
    """Puts the session in the state that the case asks for, and returns the case's Frame."""
    session.sql("RESET ALL")
    configure(session, case.settings)
    for name, sql in case.views.items():
        session.register(name, session.sql(sql))
    frame = session.sql(case.sql, case.params)
    return frame.limit(100) if case.as_chain else frame


def followed(session, case, finding, text):
    """Does what the manual says to do with a suggestion, and returns the Frame to run."""
    frame, names = prepared(session, case), {"session": session, "params": case.params}
    if view := re.search(r"as the view (.+)\.$", finding.message):
        for name, sql in (case.views | {view[1]: text}).items():
            session.register(name, session.sql(sql))
        return session.sql(case.sql, case.params)
    if text.startswith("SET "):
        session.sql(text)
        return frame
    if not case.as_chain:
        return session.sql(text, case.params)
    result = eval(f"frame{text}" if text.startswith(".") else text, names | {"frame": frame})
    return result if isinstance(result, js.Frame) else frame


@pytest.mark.parametrize("kind", KINDS)
def test_a_suggestion_keeps_the_rows_and_clears_its_finding(session, monkeypatch, kind):
    # Lower thresholds let small tables earn findings.
    monkeypatch.setattr(findings, "_FEWEST_ROWS", 20_000)
    monkeypatch.setattr(hint_cost, "_LEAST_EXCESS", 4 << 20)
    register(session, TABLES, partitions=2)
    oracle, seen = duck({f'"{name}"': table for name, table in TABLES.items()}), set()
    for seed in range(KINDS.index(kind), SEEDS, len(KINDS)):
        case = troubled_query(seed)
        frame, want = prepared(session, case), oracle.sql(case.plain_sql).fetchall()
        assert_same_rows(rows(frame.to_arrow()), want, note=f"seed {seed}: {case}")
        for finding, text in zip(frame.profile.findings, copied_suggestions(session), strict=True):
            seen.add(finding.kind)
            mended, note = followed(session, case, finding, text), f"seed {seed}: {case}\n{finding.message}\n{text}"
            got = mended.to_arrow()
            assert got.column_names == frame.columns, note
            if finding.kind != "explosion":
                assert_same_rows(rows(got), want, note=note)
            assert finding.kind not in [left.kind for left in mended.profile.findings], note
    assert kind in seen
