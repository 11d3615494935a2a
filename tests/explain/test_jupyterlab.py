"""What real JupyterLab makes of our HTML, in a notebook that it does not trust."""

import shutil

import nbformat
import pyarrow as pa
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output
from support.notebooks import ipython_shell, jupyter_lab

TEXT = "New   York $5 to $10"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def cell_showing(html):
    return new_code_cell(outputs=[new_output("display_data", {"text/html": html})])


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_an_untrusted_notebook_at_800_pixels(session, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    session.register("t", pa.table({TEXT: [TEXT] * 400}), partitions=2)
    frame = session.sql(f'SELECT "{TEXT}" FROM t a JOIN [shuffle] t b USING ("{TEXT}")')
    with ipython_shell(tmp_path) as shell:
        shell.user_ns["session"] = session
        shell.run_line_magic("load_ext", "joinshuffle")
        result = shell.run_cell_magic("joinsql", "", f"SELECT '{TEXT}' AS v")
    views = [frame.analyze(), frame.explain(), frame, result, session.table("t").distribution(TEXT)]
    views.append(frame.compare({TEXT: {}}))
    pages = [*(view._repr_html_() for view in views), "<p>$x$</p>"]  # The last shows when MathJax has run.
    nbformat.write(new_notebook(cells=list(map(cell_showing, pages))), tmp_path / "shown.ipynb")

    with jupyter_lab(tmp_path) as url_of, playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 800, "height": 4000})
        page.set_default_timeout(100_000)
        page.goto(url_of("shown.ipynb"))
        page.wait_for_selector("p mjx-container")
        *outputs, _ = page.locator(".jp-RenderedHTML").all()
        assert len(outputs) == len(views) and page.locator("mjx-container").count() == 1
        for output in outputs:
            assert TEXT in output.inner_text().replace("\xa0", " ") and not output.locator("style").count()
            assert output.evaluate("o => [o, o.firstElementChild].every(e => e.scrollWidth <= e.clientWidth)")
        skew = outputs[0].locator("th", has_text="skew").bounding_box()
        assert skew["x"] + skew["width"] <= 800
        indents = [line.bounding_box()["x"] for line in outputs[0].locator("td > .guides + div").all()]
        assert indents[0] < indents[1] < indents[2]
        assert max(bar.bounding_box()["height"] for bar in outputs[4].locator(".chart div").all()) > 100
