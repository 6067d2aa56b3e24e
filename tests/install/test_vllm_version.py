import sys
import tomllib
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from sotlab.engines.vllm_engine import arguments

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("version", ["0.31.7", "0.32.7", "0.33.7"])
def test_the_engine_warns_of_just_the_versions_that_the_extra_excludes(version, monkeypatch):
    vllm = module_from_spec(ModuleSpec("vllm", None))
    vllm.__version__ = version
    monkeypatch.setitem(sys.modules, "vllm", vllm)
    monkeypatch.setattr("os.environ", {})
    warnings = []
    monkeypatch.setattr(arguments.log, "warning", lambda text, *own: warnings.append(text % own))
    arguments.import_vllm()
    (extra,) = PROJECT["optional-dependencies"]["vllm"]
    expected = [] if version in Requirement(extra).specifier else [True]
    assert [version in text and f"pip install '{extra}'" in text for text in warnings] == expected
