"""The code blocks of the manual's pages, and a reader who follows them."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
"""The model that the examples name."""


def text_of(page):
    return page.read_text() if isinstance(page, Path) else page


def blocks(page, language):
    """Of a page, or of a section's text."""
    return [text for kind, text in FENCE.findall(text_of(page)) if kind == language]


def section(page, title=None):
    """The text under a second-level heading. By default, what comes before the first."""
    opening, *rest = page.read_text().split("\n## ")
    if title is None:
        return opening
    [found] = (part for part in rest if part.startswith(f"{title}\n"))
    return found


def save_files(page, folder, model=MODEL):
    """Saves each block that names its file: in a first-line comment, or for data in the text."""
    text = text_of(page).replace(MODEL, model)
    for block in blocks(text, "python") + blocks(text, "yaml"):
        if block.startswith("# "):
            name, _, body = block.removeprefix("# ").partition("\n")
            with (folder / name).open("a") as file:
                file.write(body)
    for name, body in re.findall(r"`([\w.]+)`:\n\n```(?:json|csv)\n(.*?)```", text, re.DOTALL):
        (folder / name).write_text(body)


def commands(script, model=MODEL):
    """The arguments of each line of a shell block, which may set $MODEL and then runs sotlab."""
    script = script.replace(f"MODEL={MODEL}\n", "").replace("$MODEL", MODEL).replace(MODEL, model)
    lines = [shlex.split(line, comments=True) for line in script.replace("\\\n", " ").splitlines()]
    assert {words[0] for words in lines} == {"sotlab"}, script
    return [words[1:] for words in lines]


def succeed(cli, *arguments):
    """What the command printed, on stdout and then on stderr."""
    code, out, err = cli(*arguments)
    assert code == 0, f"sotlab {shlex.join(map(str, arguments))}\n{err}"
    return out + err


def follow(page, cli, model=MODEL):
    """Saves the files in the working folder and runs the commands. Returns what each printed."""
    save_files(page, Path(), model)
    return [succeed(cli, *words) for words in commands("".join(blocks(page, "sh")), model)]
