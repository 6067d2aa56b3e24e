import asyncio
import functools
import gc
import inspect
import logging
import os
import tempfile
from unittest.mock import patch

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support.scripted import BEHAVIOURS  # noqa: E402
from support.server import FakeServer  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, max_examples=150, deadline=None, database=None
)
settings.load_profile("seeded")

_DATASETS_CACHE = tempfile.TemporaryDirectory(prefix="sotlab-tests-")
os.environ["HF_DATASETS_CACHE"] = _DATASETS_CACHE.name


@pytest.fixture(scope="session", autouse=True)
def runner():
    """One loop for all async tests, so that they can share an engine."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as shared:
        yield shared


@pytest.fixture(autouse=True)
def small_heap():
    """Closing a model collects garbage, which would walk every imported library each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def plots_drawn_once():
    """A test that runs a study again would draw all of the same plots again."""
    from sotlab.report.images import inline_image
    from sotlab.report.views import Coefficients

    drawn = {}

    def remembered(view, findings):
        shown = findings if isinstance(view, Coefficients) else {}
        key = type(view), view.model_dump_json(), *(own.model_dump_json() for own in shown.values())
        if key not in drawn:
            drawn[key] = inline_image(view, shown)
        return drawn[key]

    with patch("sotlab.report.html.inline_image", remembered):
        yield


@pytest.fixture(autouse=True)
def no_behaviours():
    BEHAVIOURS.clear()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, given = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None
    given["runner"].run(test(**{name: given[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random model with the given habits, built once."""
    from support.models import build

    @functools.cache
    def folder(architecture="llama", **habits):
        return str(build(tmp_path_factory.mktemp(architecture), architecture, **habits))

    return folder


@pytest.fixture
def worker_in_the_engine(monkeypatch):
    """vLLM starts no further process for its worker, as on one GPU. That is quicker on a CPU."""
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")


@pytest.fixture
def journal(tmp_path):
    from sotlab import Journal

    with Journal(tmp_path / "journal") as opened:
        yield opened


@pytest.fixture
def server():
    with FakeServer() as running:
        yield running


@pytest.fixture
def page():
    """A page in Chromium, with no network."""
    from support.browser import watched_page

    with watched_page() as opened:
        yield opened


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs a command in a scratch folder, and returns its exit code, stdout and stderr."""
    from sotlab.cli.app import main

    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("sotlab")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["sotlab", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run
