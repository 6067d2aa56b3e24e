import pytest

from sotlab import Model
from sotlab.features.config import SYNTHETIC, SaeConfig, ScanConfig
from sotlab.features.corpus import Corpus
from sotlab.features.target import Target
from sotlab.features.workbench import Workbench
from sotlab.text.markers import SURPRISE_MARKERS, marker_spans

SMALL = {"tokens": 4096, "features": 64, "k": 4, "steps": 20, "least_explained_variance": None}


@pytest.fixture
def bench(tiny, tmp_path):
    """A workbench on a tiny model. With `release` or `folder`, nothing is trained."""

    def make(scan=None, sources=(SYNTHETIC,), home="home", **sae):
        loaded = "release" in sae or "folder" in sae
        return Workbench(
            Model(tiny()).files,
            Corpus(sources, 0),
            SaeConfig(**(sae if loaded else SMALL | sae)),
            ScanConfig(**{"tokens": 8192, "contexts": 5, "batch": 256} | (scan or {})),
            Target("a marker", marker_spans, "markers", SURPRISE_MARKERS),
            tmp_path / home,
        )

    return make
