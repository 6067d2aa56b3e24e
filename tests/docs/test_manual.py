"""The manual's links, commands and experiment files stay true to the product."""

import re
import shlex
from collections import defaultdict

import pytest
import typer
import yaml
from support.manual import DOCS, FENCE, ROOT, blocks

from sotlab.cli.app import app
from sotlab.tasks.benchmarks.formats import FORMATS

PLACES = ("*.md", "docs/*.md", "[!.]*/README.md", "experiments/*/README.md", "src/**/README.md")
SOURCES = ("src", "benchmarks", "configs", "experiments", "slurm")
PAGES = sorted({page for place in PLACES for page in ROOT.glob(place)})
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}


@pages
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", FENCE.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_pages_that_source_and_configs_name_are_there():
    kinds = {".py", ".yaml", ".html", ".js", ".jinja", ".sh", ".sbatch"}
    files = [
        file for folder in SOURCES for file in (ROOT / folder).rglob("*") if file.suffix in kinds
    ]
    mention = re.compile(r"\b((?:docs|experiments)/[\w/-]+\.md)(?:#([\w-]+))?")
    named = {(file, *found) for file in files for found in mention.findall(file.read_text())}
    assert named
    for file, name, anchor in named:
        assert (ROOT / name).exists(), f"{file}: {name}"
        assert not anchor or anchor in anchors(ROOT / name), f"{file}: {name}#{anchor}"


@pages
def test_commands_have_the_flags_that_are_shown(page):
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if line.startswith("sotlab "):
            command, words = typer.main.get_command(app), shlex.split(line, comments=True)[1:]
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {flag for option in command.params for flag in option.opts}
            assert {word for word in words if word.startswith("--")} <= known, line


def test_experiment_files_pass_a_dry_run(cli, tmp_path):
    (tmp_path / "experiments").symlink_to(ROOT / "experiments")
    texts = [text for page in PAGES for text in blocks(page, "yaml")]
    texts = [text for text in texts if not text.startswith("# ")]  # Their pages' tests run these.
    whole = [
        text
        for text in texts
        if "study" in yaml.safe_load(text) and not re.search(r"\.\./|\.py", text)
    ]
    assert whole
    for text in whole:
        (tmp_path / "e.yaml").write_text(text)
        code, _, err = cli("run", "e.yaml", "--dry-run")
        assert code == 0, f"{err}\n{text}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


def test_the_pages_can_be_followed_in_one_folder():
    """A command refuses an --out that holds other work, so no two pages may name the same one."""
    writers = defaultdict(set)
    for page in ROOT.glob("docs/*.md"):
        for out in re.findall(r"--(?:out|save) (\S+)", "".join(blocks(page, "sh"))):
            writers[out].add(page.stem)
        for name in re.findall(r"^# (\S+\.(?:yaml|py))$", page.read_text(), re.MULTILINE):
            writers[name].add(page.stem)
    shared = {name: pages for name, pages in writers.items() if len(pages) > 1}
    assert shared == {"doubt.safetensors": {"steering", "probes"}}  # By the same command.


def test_the_benchmarks_are_listed_with_their_hub_ids():
    listed = re.findall(r"^\| `(\w+)` \| `([\w-]+/[\w-]+)`", (DOCS / "tasks.md").read_text(), re.M)
    assert dict(listed) == {name: form.hub for name, form in FORMATS.items() if form.hub}
