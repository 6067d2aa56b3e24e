"""The manual's links, commands and experiment files stay true to the product."""

import re
import shlex

import pytest
import typer
import yaml
from support.manual import FENCE, ROOT, blocks

from sotlab.cli.app import app

PLACES = ("README.md", "docs/*.md", "[!.]*/README.md", "experiments/*/README.md")
PAGES = sorted({page for place in PLACES for page in ROOT.glob(place)})
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in headings}


@pages
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", FENCE.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pages
def test_commands_have_the_flags_that_are_shown(page):
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("sotlab "):
            command, words = typer.main.get_command(app), shlex.split(line, comments=True)[1:]
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {flag for own in command.params for flag in own.opts}
            assert {word for word in words if word.startswith("--")} <= known, line


def test_experiment_files_pass_a_dry_run(cli, tmp_path):
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    texts = [text for page in PAGES for text in blocks(page, "yaml")]
    texts = [own for own in texts if not own.startswith("# ")]  # Their pages' tests run these.
    whole = [
        own for own in texts if "study" in yaml.safe_load(own) and not re.search(r"\.\./|\.py", own)
    ]
    assert whole
    for text in whole:
        (tmp_path / "e.yaml").write_text(text)
        code, _, err = cli("run", "e.yaml", "--dry-run")
        assert code == 0, f"{err}\n{text}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [own.name for own in ROOT.glob("docs/*.md") if f"docs/{own.name}" not in readme] == []
