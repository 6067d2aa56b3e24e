import sys

import pytest

from sotlab.errors import EngineError, UserError
from sotlab.runs.logfile import collecting_warnings
from sotlab.runs.subprocesses import run_apart

CHILD = """
import logging, pathlib, sys
from sotlab.errors import EngineError, UserError
from sotlab.runs.subprocesses import reporting_to
with reporting_to(pathlib.Path(sys.argv[1])):
    logging.getLogger("sotlab.child").warning("Three rewards failed.")
    {}
"""


def run(folder, statement):
    run_apart([sys.executable, "-c", CHILD.format(statement), str(folder)], folder, "Training")


def test_its_warnings_are_the_run_s_too(tmp_path):
    with collecting_warnings() as warnings:
        run(tmp_path, "pass")
    assert warnings == ["Three rewards failed."]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("statement", "kind", "message"),
    [
        ("raise UserError('No such layer.')", UserError, "No such layer."),
        ("raise EngineError('It died.')", EngineError, "It died."),
        ("1 / 0", EngineError, "Training ended with status 1"),
    ],
)
def test_its_error_is_raised_here(tmp_path, statement, kind, message):
    with pytest.raises(kind, match=message):
        run(tmp_path, statement)
