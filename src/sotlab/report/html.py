"""A run folder as one self-contained page."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import ValidationError

from sotlab.errors import UserError
from sotlab.report.plots import coefficient_image, curve_image, histogram_image
from sotlab.report.views import Page, Transcripts, Turn
from sotlab.runs.atomic import write_text
from sotlab.runs.folder import Run
from sotlab.stats.finding import Finding, Summary


def write_report(run: Run) -> Path:
    run.manifest()
    try:
        summary = Summary.model_validate_json(run.summary_path.read_bytes())
        page = Page.model_validate_json(run.views_path.read_bytes())
    except (FileNotFoundError, ValidationError):
        raise UserError(
            f"{run.path} has no complete findings. Finish it with: "
            f"sotlab run {run.config_path} --out {run.path}"
        ) from None
    write_text(run.report_path, render(run, page, summary.findings))
    return run.report_path


def render(run: Run, page: Page, listed: Sequence[Finding]) -> str:
    templates = Environment(
        loader=PackageLoader("sotlab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    findings = {finding.name: finding for finding in listed}
    scripts = (Path(__file__).parent / "templates" / f"{name}.js" for name in ("browser", "replay"))
    script = "".join(path.read_text(encoding="utf-8") for path in scripts)
    templates.filters |= {
        "image": curve_image,
        "coefficient_image": lambda view: coefficient_image(view, findings),
        "histogram_image": histogram_image,
        "pieces": _pieces,
        "labels": _labels,
        "reach": _reach,
    }
    return templates.get_template("report.html").render(
        page=page,
        findings=findings,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        manifest=run.manifest(),
        config=run.config_path.read_text(encoding="utf-8"),
    )


def _pieces(turn: Turn) -> Iterator[tuple[str, list[str]]]:
    """The text cut wherever a highlight starts or ends, each piece with the labels over it."""
    cuts = {0, len(turn.text), *(edge for h in turn.highlights for edge in (h.start, h.end))}
    for start, end in pairwise(sorted(cuts)):
        over = [h.label for h in turn.highlights if h.start <= start and end <= h.end]
        yield turn.text[start:end], over


def _labels(view: Transcripts) -> list[str]:
    turns = (turn for exchange in view.exchanges for turn in exchange.turns)
    return sorted({highlight.label for turn in turns for highlight in turn.highlights})


def _reach(findings: Sequence[Finding], empty: float = 1.0) -> float:
    """The half-width of an axis that holds all of the intervals."""
    values = (value for f in findings for value in (f.estimate, f.low, f.high))
    return max((abs(value) for value in values if value), default=empty)
