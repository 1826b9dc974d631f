"""Reads report.html, and opens pages in a browser."""

import base64
import contextlib
import csv
import html
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright


def embedded(page, name):
    """The text behind one of the page's CSV links, or that of a chart by its key."""
    pattern = (
        rf'download="{re.escape(name)}" href="([^"]+)'
        if name.endswith(".csv")
        else rf'src="([^"]+)" alt="Curve of {name}"'
    )
    return base64.b64decode(re.search(pattern, page)[1].partition(",")[2]).decode()


def assert_report_is_true(run):
    """It has the state and the reason that status.json has, and every loss that was logged."""
    page, status = (run.path / "report.html").read_text(), run.status
    assert re.search(r'data-state="(\w+)"', page)[1] == status["state"] != "running"
    assert (status["error"] or status["stop_reason"] or "") in html.unescape(page) and "Started 20" in page
    if run.rows and "disk was too full" not in page:
        key = next(key for key in run.rows[0] if key.startswith("loss/"))
        drawn = csv.DictReader(embedded(page, f"{key.replace('/', '-')}.csv").splitlines())
        assert [(int(row["step"]), float(row[key])) for row in drawn] == [(row["step"], row[key]) for row in run.rows]


@contextlib.contextmanager
def browser_page(width, **options):
    """Fails if the page has an error, opens a dialog, or asks another host for anything."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, problems = browser.new_page(viewport={"width": width, "height": 700}, **options), []
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda to: (problems.append(to.request.url), to.abort()))
        for event in ("pageerror", "dialog"):
            page.on(event, lambda what: problems.append(what))
        yield page
        assert not problems
