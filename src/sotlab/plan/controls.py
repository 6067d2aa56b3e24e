"""A judge's control results, as every report shows them."""

from collections.abc import Sequence

from sotlab.judging.controls import COLUMNS, Control
from sotlab.report.views import Grid


def control_grid(controls: Sequence[Control]) -> Grid:
    """A row for each control, with the judge's result on it."""
    rows = [control.cells for control in controls]
    return Grid(title="The judge on texts of known nature", columns=list(COLUMNS), rows=rows)


def control_warnings(controls: Sequence[Control]) -> list[str]:
    """A warning that names the measures whose controls failed, if any did."""
    failed = dict.fromkeys(control.measure for control in controls if control.verdict == "FAILED")
    if not failed:
        return []
    return [f"This judge failed its controls for {', '.join(failed)}. Do not trust those figures."]


def controls_caveat(controls: Sequence[Control], of_personas: bool = False) -> str:
    """The caveat on findings from a judge that failed a control of labels, or of personas.

    A judge that fails on one label is not trusted on the rest, since few have a control.
    """
    failed = {control.measure for control in controls if control.verdict == "FAILED"}
    has_failed = "personas" in failed if of_personas else bool(failed - {"personas"})
    return "its judge failed the controls" if has_failed else ""
