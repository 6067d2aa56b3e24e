"""sotlab installed as a user would, and used far from the checkout.

The new environment borrows this one's dependencies, so nothing is downloaded.
"""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from support.models import WIDTH

pytestmark = pytest.mark.system

ROOT = Path(__file__).parents[2]
ONLY_SOTLAB = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
DRY_RUN_ALL = """
import contextlib, io, json, pathlib, sys
from sotlab.cli.app import main

results = {}
for file in sorted(pathlib.Path("experiments").glob("*/*.yaml")):
    sys.argv, printed = ["sotlab", "run", str(file), "--dry-run"], io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            main()
        except SystemExit as stop:
            results[str(file)] = [stop.code, printed.getvalue()]
print(json.dumps(results))
"""


def call(*command, cwd=None):
    own = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    own |= {"HF_HUB_OFFLINE": "1", "PYTHONPATH": ""}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=own, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", *ONLY_SOTLAB, "--wheel-dir", folder, ROOT)
    return next(folder.glob("sotlab-*.whl"))


def git_url(folder):
    """A new repository of the working tree, so that it is today's files that are tested."""
    call("git", "init", "--quiet", folder)
    git = ("git", f"--git-dir={folder / '.git'}", f"--work-tree={ROOT}")
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    call(*git, "add", "--all")
    call(*git, *author, "commit", "--quiet", "--no-gpg-sign", "--message=The working tree")
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_and_the_written_experiments_dry_run(source, tiny, tmp_path):
    home, lab = tmp_path / "venv", tmp_path / "lab"
    venv.create(home, symlinks=True)
    python, sotlab = home / "bin" / "python", home / "bin" / "sotlab"
    packages = next(home.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(python, "-m", "pip", "install", *ONLY_SOTLAB, "--ignore-installed", source(tmp_path / "s"))
    where = call(python, "-c", "import sotlab; print(sotlab.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(packages)

    call(sotlab, "init", lab, cwd=tmp_path)
    for name in ("experiments", "configs"):
        assert files_in(lab / name) == files_in(ROOT / name)
    assert files_in(packages / "sotlab" / "_bundled" / "slurm") == files_in(ROOT / "slurm")

    results = json.loads(call(python, "-c", DRY_RUN_ALL, cwd=lab))
    assert len(results) == len(list(ROOT.glob("experiments/*/*.yaml")))
    for file, (code, printed) in results.items():
        # Some read published transcripts, which the user must put in data/.
        needs_data = code == 2 and "data/" in (lab / file).read_text() and "data/" in printed
        assert needs_data or (code == 0 and "In all:" in printed), (file, printed)

    out = call(sotlab, "demo", "--smoke", f"model={tiny()}", cwd=lab)
    assert "Report: runs/demo-smoke/report.html" in out
    assert "Reward-only RL" in (lab / "runs" / "demo-smoke" / "report.html").read_text()

    if source is wheel:
        examples = lab / "experiments" / "examples"
        np.save(tmp_path / "v.npy", np.ones(WIDTH))
        steered = f"model={tiny()}", "needs=null", "needs={}", "feature.run=null"
        vector = "feature={vector: v.npy, layer: 1}"
        for name, options, words in (
            ("pushback", (*steered, vector), "Caved: feature"),
            ("resampling", (), "of 4 problems have answers that vary"),
        ):
            call(sotlab, "run", examples / f"{name}.yaml", "--smoke", *options, cwd=tmp_path)
            report = tmp_path / "runs" / f"examples-{name}-smoke" / "report.html"
            assert words in report.read_text()


def files_in(folder):
    files = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder) for path in files if path.is_file()}
