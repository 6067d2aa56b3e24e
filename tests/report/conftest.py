import json

import pytest
from support.browser import chromium, watched_tab

from sotlab.report.views import Page, Section
from sotlab.runs.manifest import Manifest
from sotlab.stats.finding import Finding, Summary


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """A page with no network, in the browser that its module shares."""
    with watched_tab(browser) as opened:
        yield opened


@pytest.fixture
def finding():
    def make(name, estimate=0.25, **fields):
        interval = {"low": estimate - 0.125, "high": estimate + 0.125}
        usual = {"n": 9, "unit": "puzzle", "control": "the coin"}
        return Finding(name=name, estimate=estimate, **(interval | usual | fields))

    return make


@pytest.fixture
def stored_run(tmp_path):
    """Writes the folder of a finished run that has one section."""

    def write(name, findings=(), views=(), config=None, warnings=(), models=None, **section):
        folder = tmp_path / name
        folder.mkdir(parents=True, exist_ok=True)
        names = [finding.name for finding in findings]
        section = {"title": "Results", "text": "", "findings": names, "views": views} | section
        page = Page(title="A study", warnings=warnings, sections=[Section(**section)])
        files = {
            "manifest.json": Manifest(models=models or {}).model_dump_json(),
            "config.yaml": json.dumps({"study": "demo"} | (config or {}), ensure_ascii=False),
            "views.json": page.model_dump_json(),
            "summary.json": Summary(findings=findings).model_dump_json(),
        }
        for file, text in files.items():
            (folder / file).write_text(text)
        return folder

    return write
