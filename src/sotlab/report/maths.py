"""The LaTeX in a text, as MathML trees. The page decides which elements of them it will build."""

import html
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

Tree = list[Any]
"""A tag, its attributes, and then its text or its children."""

FORMULA = re.compile(
    r"```[\s\S]*?```"  # Code is matched only so that it is passed over.
    r"|\$\$[^$]{1,2000}\$\$"
    r"|(?<!\\)\\\[[\s\S]{1,2000}?\\\]"
    r"|(?<!\\)\\\([^\n]{1,500}?\\\)"
    # As in Pandoc, no space lies inside a dollar and no digit follows, so "$5 or $6" is money.
    r"|(?<![\\$A-Za-z0-9])\$(?![ \t])[^$\n]{1,500}(?<![ \t\\])\$(?![$A-Za-z0-9])"
)
"""A formula with its delimiters. The page runs it too, so JavaScript must read it alike."""

# A comment would hide the rest of its line, and a macro could expand without end.
_REFUSED = re.compile(r"(?<!\\)%|\\(?:def|let|(?:re)?new[a-z]+|Declare[A-Za-z]+)(?![A-Za-z])")
_COMMAND = re.compile(r"\\[A-Za-z]")
_NAMED = re.compile(r"\\[A-Za-z]+(?:\{[^{}]*\})?")
_WORD = re.compile("[a-z]{4}")
_DIGIT = re.compile("[0-9]")
_DEEPEST = 60


def formulas_in(texts: Iterable[str]) -> dict[str, Tree]:
    """The tree of each formula that can be typeset, by its source with the delimiters."""
    sources = dict.fromkeys(source for text in texts for source in FORMULA.findall(text))
    return {
        source: tree
        for source in sources
        if not source.startswith("`") and (tree := _typeset(source))
    }


def _typeset(source: str) -> Tree | None:
    is_display = source.startswith(("$$", "\\["))
    is_in_dollars = source.startswith("$") and not is_display
    latex = source[1:-1] if is_in_dollars else source[2:-2]
    is_prose = is_in_dollars and _WORD.search(_NAMED.sub(" ", latex))  # Between two prices.
    if is_prose or _REFUSED.search(latex):
        return None
    try:
        root = convert_to_element(latex.replace("{aligned}", "{align*}"))
        row = _tree(root[0], _DEEPEST)
    except Exception:  # Its errors share no base class, and models write much bad LaTeX.
        return None
    # The converter can drop or garble part of a formula with no error. Its source is then shown.
    shown = html.unescape("".join(root.itertext()))
    loses_a_digit = Counter(_DIGIT.findall(latex)) - Counter(_DIGIT.findall(shown))
    if loses_a_digit or _COMMAND.search(shown) or not shown.strip():
        return None
    return ["math", {"displaystyle": "true"} if is_display else {}, row]


def _tree(element: Element, depth: int) -> Tree:
    if not depth:
        raise RecursionError
    # The converter leaves symbols as character references.
    text = [html.unescape(element.text)] if element.text else []
    return [element.tag, element.attrib, *text, *(_tree(child, depth - 1) for child in element)]
