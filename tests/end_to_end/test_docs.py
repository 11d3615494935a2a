"""The Python examples of each page run, in order, as one program, and its links lead somewhere."""

import re

import pytest
from support import ROOT

import joinshuffle as js
from joinshuffle.cluster.dask_internals.frame_merges import merges_replaced

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=lambda page: page.stem)
def test_examples_run(client, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with client.as_current(), merges_replaced(lambda merge: merge):  # On exit, this undoes a page's `accelerate()`.
        for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(compile(example, str(page), "exec"), names)
    assert names["js"] is js
    if "session" in names:
        names["session"].close()


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """GitHub names a heading's anchor in lower case, without punctuation, and with hyphens for spaces."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if "://" not in link and not resolves(page, link)] == []
