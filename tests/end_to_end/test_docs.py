"""The Python examples of each page run, in order, as one program."""

import re

import pytest
from support import ROOT

import joinshuffle as js

PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(client, page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    with client.as_current():
        for example in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(compile(example, str(page), "exec"), names)
    assert isinstance(names["session"], js.Session)
    names["session"].close()
