"""The meaning of each column, flag and label in a table of findings."""

import re
from collections.abc import Mapping, Sequence

from sotlab.report.verdicts import NEGLIGIBLE
from sotlab.stats.finding import Finding

_ALWAYS = {
    "Difference": "The finding's level less its control's. A regression adjusts it, so it can "
    "differ from the gap between the raw levels.",
    "95% interval": "In brackets, and drawn as a bar with a dot at the estimate. The bars of a "
    "table share the axis above them, and the upright line is zero.",
    "higher, lower": "A clear difference, drawn in blue: the interval excludes zero, any q is "
    "under 0.05, and there is no caveat.",
    "in doubt": "It would be a clear difference, but for its caveat.",
    "no effect": f"The interval holds zero, and is within {NEGLIGIBLE:.0%} of the control.",
    "cannot tell": "None of those. Mostly the interval is too wide, or q is too large.",
    "n": "The number of independent units on which the interval rests.",
}
_COUNTS = {
    "failed": "The call gave no reply. It is left out, unless the section says otherwise.",
    "calls failed": "Calls that gave no reply.",
    "truncated": "The reply was cut off before its end.",
    "unparseable": "No answer could be read from the reply.",
    "forced": "The reply reached its thinking budget, and was made to answer.",
    "unjudged": "The judge gave no verdict, so the text is left out.",
    "trimmed": "The conversation outgrew the context, and lost its older messages.",
    "unsolved": "The episode ended without a valid solution.",
    "written": "Messages that the members wrote.",
}


def glossary(findings: Sequence[Finding], labels: Mapping[str, str]) -> dict[str, str]:
    """The terms that these findings show. `labels` are the codebook's, with their definitions."""
    terms = dict(_ALWAYS)
    if any(finding.level is not None for finding in findings):
        terms["Levels"] = "The mean of the finding's own arm, and then of its control."
    if any(finding.q is not None for finding in findings):
        terms["q"] = (
            "The p-value, corrected for the number of comparisons in its section by Benjamini "
            "and Hochberg's method."
        )
    if any(finding.planned for finding in findings):
        terms["planned"] = "The study named it beforehand. All other findings are exploratory."
    if any(finding.published is not None for finding in findings):
        terms["Published, ◇"] = "The figure that was published, from another experiment."
    if any(finding.caveat for finding in findings):
        terms["Caveat"] = "A reason not to take the finding at its word, whatever its interval."
    if any(finding.labelled_by and not finding.is_audited for finding in findings):
        terms["measures the judge"] = "It rests on a judge's labels, errors included."
    if any(finding.is_audited for finding in findings):
        terms["audited"] = "Corrected by a better labeller's labels of a random sample."
    if any(" vs " in finding.counted_text for finding in findings):
        terms["(2 vs 5)"] = "A count, split between the finding's arm and its control."
    counted = {kind for finding in findings for kind, count in finding.counts.items() if count}
    terms |= {kind: meaning for kind, meaning in _COUNTS.items() if kind in counted}
    return terms | labels_in([finding.description for finding in findings], labels)


def labels_in(texts: Sequence[str], labels: Mapping[str, str]) -> dict[str, str]:
    """The labels that the texts name, with underscores or spaces."""
    text = "\n".join(texts).replace("_", " ")
    return {
        label: definition
        for label, definition in labels.items()
        if re.search(rf"\b{re.escape(label.replace('_', ' '))}\b", text, re.IGNORECASE)
    }
