import shutil
from pathlib import Path

import numpy as np
import pytest
from support.browser import chromium, watched_tab
from support.models import WIDTH
from support.playground import PATIENCE, playing

from sotlab import Sampling
from sotlab.plan.speakers import SpeakerConfig
from sotlab.play.subject import of_run, of_speaker
from sotlab.runs.folder import Run
from sotlab.vectors.layered import Vectors

RELEASED = Path(__file__).parents[1] / "fixtures" / "released-6ab7957"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    with watched_tab(browser, ("http://127.0.0.1:", "http://localhost:")) as opened:
        opened.context.set_default_timeout(1000 * PATIENCE)
        opened.set_viewport_size({"width": 1280, "height": 800})
        yield opened


@pytest.fixture(scope="session")
def subject_of():
    """A model, with a vector `file` at every layer of a tiny one that holds no residual norms."""

    def make(model, **sampling):
        speaker = SpeakerConfig(model=model, sampling=Sampling(max_tokens=12, **sampling))
        subject, rows = (
            of_speaker(speaker, "test"),
            np.random.default_rng(0).normal(size=(4, WIDTH)),
        )
        subject.add_vectors(Vectors(dict(enumerate(rows)), source="file.npy"))
        return subject

    return make


@pytest.fixture(scope="module")
def on_model(subject_of, tiny, tmp_path_factory):
    """A playground on a tiny model, whose replies run to their limit."""
    with playing(subject_of(tiny(), ignore_eos=True), tmp_path_factory.mktemp("play")) as client:
        yield client


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The working folder, which holds the released runs. Two of their features get explanations."""
    folder = Path(shutil.copytree(RELEASED, tmp_path_factory.mktemp("released") / "lab"))
    rows = [
        {"feature": 5, "explanation": "Talk of <b>lighthouses</b> at night", "score": 0.75},
        {"feature": 6, "explanation": "Night trains", "score": None},
        {"feature": 7, "explanation": None, "score": None},
    ]
    Run(folder / "runs" / "steering").write_table("explanations", rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="module")
def on_run(released):
    with playing(of_run(Path("runs/steering"), []), released / "play") as client:
        yield client
