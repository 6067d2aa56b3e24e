"""Findings as LaTeX tables, for booktabs and longtable under any engine."""

import re
from collections.abc import Mapping, Sequence
from unicodedata import normalize

from sotlab.report.comparison import ComparedSection
from sotlab.stats.finding import Finding

_PREAMBLE = "% Needs \\usepackage{array,booktabs,longtable}\n"
_MATHS = {
    **{"<": "<", ">": ">", "|": "|", "−": "-", "×": r"\times", "÷": r"\div", "±": r"\pm"},
    **{"≤": r"\leq", "≥": r"\geq", "≈": r"\approx", "→": r"\rightarrow", "·": r"\cdot"},
    **{"α": r"\alpha", "β": r"\beta", "κ": r"\kappa", "ρ": r"\rho", "Δ": r"\Delta"},
}
_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # After a line's end, a bracket or a star would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*`"},
    **{character: f"${command}$" for character, command in _MATHS.items()},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"},
    **{'"': "''", "‘": "{`}", "’": "'", "“": "{``}", "”": "''", "–": "--", "—": "---"},
    "…": r"\dots{}",
}
_ACCENTED = re.compile("[A-Za-z][\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327]")


def escape(text: str) -> str:
    """Text as one line of LaTeX that shows it, and runs none of it."""
    return "".join(map(_escaped, " ".join(text.split())))


def _escaped(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    accented = ord(character) < 0x180 and _ACCENTED.fullmatch(normalize("NFD", character))
    if " " <= character <= "~" or character in "ßøØæÆ" or accented:
        return character
    # pdfLaTeX stops at a character that it has no glyph for.
    return f"{{[}}U+{ord(character):04X}{{]}}"


def to_latex(
    sections: Sequence[ComparedSection], warnings: Mapping[str, list[str]], *, name_runs: bool
) -> str:
    """A table for each section, with the warnings that its findings stand under."""
    tables = [
        _table(section, {**warnings, **section.warnings}, name_runs)
        for section in sections
        if section.shared or section.alone
    ]
    return "\n".join([_PREAMBLE, *tables])


def _table(section: ComparedSection, warnings: Mapping[str, list[str]], name_runs: bool) -> str:
    matches = [*section.shared, *section.alone]
    rows = []
    for matched in matches:
        alike = matched.agreed("description") and matched.agreed("control")
        for place, (run, finding) in enumerate(matched.by_run.items()):
            repeated = {"Finding": "", "Control": ""} if place and alike else {}
            rows.append(_cells(finding, run if name_runs else "") | repeated)
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    layout = "".join(_LAYOUTS.get(column, "r") for column in columns)
    units = sorted({finding.unit for matched in matches for finding in matched.by_run.values()})
    notes = [f"The unit of n is the {' or the '.join(units)}."]
    if name_runs:
        notes.append("Runs are not tested against each other.")
    notes += [
        f"{', '.join(runs)}: {text}" if name_runs else text for text, runs in warnings.items()
    ]
    lines = [
        r"\begingroup\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{longtable}}{{@{{}}{layout}@{{}}}}",
        rf"\caption{{{escape(section.title)}}}\\",
        *(r"\toprule", " & ".join(columns) + r" \\", r"\midrule", r"\endfirsthead"),
        *(r"\toprule", " & ".join(columns) + r" \\", r"\midrule", r"\endhead"),
        *(" & ".join(row[column] for column in columns) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{longtable}",
        rf"\noindent {escape(' '.join(notes))}\par\endgroup",
    ]
    return "\n".join(lines) + "\n"


def _wrapped(share: float) -> str:
    return rf">{{\raggedright\arraybackslash}}p{{{share}\linewidth}}"


_DIFFERENCE = r"Difference {[}95\%{]}"
_LAYOUTS = {
    "Finding": _wrapped(0.17),
    "Control": _wrapped(0.1),
    "Run": _wrapped(0.09),
    _DIFFERENCE: _wrapped(0.2),
    "Counts": r"@{\quad}" + _wrapped(0.11),
}


def _cells(finding: Finding, run: str) -> dict[str, str]:
    return {
        "Finding": escape(finding.description or finding.name),
        "Control": escape(finding.control),
        "Run": escape(run),
        "Level": _level(finding.level, finding),
        "Control's": _level(finding.control_level, finding),
        _DIFFERENCE: _signed(finding.difference_text),
        "$q$": escape(finding.q_text),
        "$n$": str(finding.n),
        "Published": "" if finding.published is None else _signed(f"{finding.published:+g}"),
        "Counts": escape(finding.counts_text),
    }


def _level(level: float | None, finding: Finding) -> str:
    return "" if level is None else _signed(f"{level:z.{finding.decimals}f}")


def _signed(figures: str) -> str:
    """Figures as LaTeX, with real minus signs."""
    return re.sub(r"(?<!e)[+-]", r"$\g<0>$", escape(figures))
