"""Scripted models whose behaviour a test sets, by the model's name."""

import sys
from pathlib import Path
from types import ModuleType

SCRIPT = "support.scripted:speak"
ANY_MODEL = "*"
# sotlab loads this file anew if a behaviour's files change, so the dict is kept outside it.
_KEPT = sys.modules.setdefault("scripted_behaviours", ModuleType("scripted_behaviours"))
BEHAVIOURS = vars(_KEPT).setdefault("by_model", {})


def speak(call):
    return (BEHAVIOURS.get(Path(call.model).name) or BEHAVIOURS[ANY_MODEL])(call)


def scripted(name):
    """The settings of a model that `speak` answers for."""
    return {"name": str(name), "script": SCRIPT}


def behave(behaviour, model=ANY_MODEL):
    """Until the test ends, the model answers by this function of a `ScriptedCall`."""
    BEHAVIOURS[model] = behaviour
