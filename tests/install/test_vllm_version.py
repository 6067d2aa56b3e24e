import sys
import tomllib
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from sotlab.engines.vllm_engine import arguments

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("version", ["0.31.7", "0.32.7", "0.33.7", "0.36.7", "0.37.0"])
def test_the_engine_warns_of_untested_versions_and_steers_those_of_the_extra(version, monkeypatch):
    vllm = module_from_spec(ModuleSpec("vllm", None))
    vllm.__version__ = version
    monkeypatch.setitem(sys.modules, "vllm", vllm)
    monkeypatch.setattr("os.environ", {})
    warnings = []
    monkeypatch.setattr(arguments.log, "warning", lambda text, *own: warnings.append(text % own))
    arguments.import_vllm()
    expected = [] if version.startswith("0.32.") else [True]
    assert [version in text and "'vllm>=0.32,<0.33'" in text for text in warnings] == expected
    (extra,) = PROJECT["optional-dependencies"]["vllm"]
    assert version.startswith(arguments._ACCEPTED) == (version in Requirement(extra).specifier)
