"""A run folder as one page, and several as a page that compares them."""

import base64
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from sotlab.report import viewer
from sotlab.report.answer import Answer
from sotlab.report.axes import Axis, in_tables
from sotlab.report.comparison import Comparison
from sotlab.report.glossary import glossary, labels_in
from sotlab.report.images import inline_image
from sotlab.report.plots import COLOURS
from sotlab.report.shelves import lightened
from sotlab.report.stored import Stored
from sotlab.report.verdicts import verdict
from sotlab.report.views import Page
from sotlab.runs.atomic import write_text
from sotlab.runs.folder import Run
from sotlab.stats.finding import Finding


def write_report(run: Run) -> Path:
    """Draw report.html from what the run has stored."""
    stored = Stored.read(run)
    answer = Answer.of(stored.page, stored.findings)
    page = lightened(stored.named.page, run.path)
    write_text(run.report_path, render(run, page, list(stored.named.findings.values()), answer))
    return run.report_path


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Draw comparison.html in the folder, with links to each run's report."""
    links = {
        name: "./" + quote(os.path.relpath(stored.run.report_path.resolve(), folder.resolve()))
        for name, stored in comparison.runs.items()
    }
    colours = {name: COLOURS[i % len(COLOURS)] for i, name in enumerate(comparison.runs)}
    template = _templates({}).get_template("comparison.html")
    path = folder / "comparison.html"
    answers = {}
    definitions: dict[str, str] = {}
    for name, stored in comparison.runs.items():
        answers[name] = Answer.of(stored.page, stored.findings)
        definitions |= stored.page.definitions
    values = {"links": links, "colours": colours, "answers": answers, "definitions": definitions}
    write_text(path, template.render(values, comparison=comparison))
    return path


def render(run: Run, page: Page, listed: Sequence[Finding], answer: Answer | None = None) -> str:
    return scripted_page(
        "report.html",
        viewer.SCRIPTS,
        findings={finding.name: finding for finding in listed},
        page=page,
        answer=answer,
        disagreeing=answer.disagreeing if answer else set(),
        homes={name: n for n, section in enumerate(page.sections, 1) for name in section.findings},
        manifest=run.manifest(),
        config=run.config_path.read_text(encoding="utf-8"),
    )


def scripted_page(template: str, scripts: Sequence[str], **values: Any) -> str:
    """A page with its scripts inline, and their hash for its content security policy."""
    paths = (Path(__file__).parent / "templates" / f"{name}.js" for name in scripts)
    script = "".join(path.read_text(encoding="utf-8") for path in paths)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _templates(values.get("findings", {})).get_template(template)
    return page.render(values, script=script, script_hash=script_hash)


def _templates(findings: Mapping[str, Finding]) -> Environment:
    templates = Environment(
        loader=PackageLoader("sotlab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= viewer.GLOBALS
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters |= {
        "image": lambda view: inline_image(view, findings),
        **viewer.FILTERS,
        "finding": findings.__getitem__,
        "verdict": verdict,
        "axis": Axis.holding,
        "in_tables": in_tables,
        "glossary": glossary,
        "labels_in": labels_in,
    }
    return templates
