"""Scripted models whose behaviour a test sets, by the model's name."""

from pathlib import Path

SCRIPT = "support.scripted:speak"
ANY_MODEL = "*"
BEHAVIOURS = {}


def speak(call):
    return (BEHAVIOURS.get(Path(call.model).name) or BEHAVIOURS[ANY_MODEL])(call)


def scripted(name):
    """The settings of a model that `speak` answers for."""
    return {"name": str(name), "script": SCRIPT}


def behave(behaviour, model=ANY_MODEL):
    """Until the test ends, the model answers by this function of a `ScriptedCall`."""
    BEHAVIOURS[model] = behaviour
