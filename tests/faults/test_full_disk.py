"""A limit on a file's size stands in for the disk: the kernel refuses the write in the same way."""

import errno
import json
import resource
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from faults.processes import journalled
from safetensors.numpy import save_file

from sotlab.runs.artefacts import Artefact
from sotlab.runs.disk import DiskFull
from sotlab.runs.folder import Run


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def refusal(child):
    code, output = child.wait()
    assert (code, output.count("sotlab: "), "Traceback" in output) == (1, 1, False), output
    assert "Make room, and run the same command again" in output
    return output.splitlines()[-1]


def test_the_journal_keeps_its_whole_lines_and_the_rerun_makes_only_the_rest(
    sotlab, generate, server, tmp_path
):
    run = tmp_path / "run"
    assert "run/journal/" in refusal(sotlab(*generate, prepare=partial(limit_files, 12_000)))
    kept = set(journalled(run))
    assert 0 < len(kept) < 40
    assert not list(run.glob("tables/*-a.parquet"))
    server.requests.clear()
    code, output = sotlab(*generate).wait()
    assert (code, "damaged" in output) == (0, False)
    assert not kept & {body["seed"] for body in server.requests}
    assert len(journalled(run)) == 40


def test_a_table_that_does_not_fit_leaves_the_old_one_whole(sotlab, generate, tmp_path):
    def rows():
        return Run(tmp_path / "run").table("problems").to_dict("records")

    before, size = rows(), (tmp_path / "run/tables/problems.parquet").stat().st_size
    child = sotlab("--stage", "problems", prepare=partial(limit_files, size - 1))
    assert "run/tables/problems.parquet cannot be written" in refusal(child)
    assert rows() == before
    assert [path.name for path in (tmp_path / "run/tables").iterdir()] == ["problems.parquet"]


def test_a_log_that_cannot_grow_is_one_warning_and_the_run_goes_on(sotlab, generate, tmp_path):
    (tmp_path / "run/log.txt").write_text("x" * 200_000)
    code, output = sotlab(*generate, prepare=partial(limit_files, 200_000)).wait()
    assert (code, output.count("log.txt cannot be written"), "Traceback" in output) == (0, 1, False)
    assert len(journalled(tmp_path / "run")) == 40


def store_weights():
    limit_files(1000)
    weights = {"w": np.zeros(1000)}
    with pytest.raises(DiskFull, match=r"home/sae-\w+ cannot be written"):
        Artefact(Path("home"), "sae", {}).ensure(lambda into: save_file(weights, into / "w"))


def test_half_an_artefact_is_never_left_to_be_reused(spawn, tmp_path):
    assert spawn(store_weights).wait() == (0, "")
    assert list((tmp_path / "home").iterdir()) == []


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_a_refusal_that_nfs_holds_back_until_the_sync_is_reported(
    cli, experiment, generate, monkeypatch, tmp_path, code
):
    def refuse(_):
        raise OSError(code, "No room")

    monkeypatch.setattr("os.fsync", refuse)
    status, _, err = cli(*experiment, *generate)
    assert (status, "manifest.json cannot be written" in err) == (1, True)
    assert len(json.loads((tmp_path / "run/manifest.json").read_text())["environments"]) == 1
