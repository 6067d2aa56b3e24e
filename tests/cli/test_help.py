"""What --help says of the commands."""

import inspect

import pytest

from sotlab.cli import features, judges
from sotlab.cli.app import app
from sotlab.text.think_marks import _KNOWN


@pytest.mark.parametrize(
    ("words", "group"), [([], app), (["features"], features.app), (["judge"], judges.app)]
)
def test_a_list_of_commands_has_each_whole_summary(cli, words, group):
    code, out, _ = cli(*words, "--help")
    assert code == 0
    for command in group.registered_commands:
        summary = inspect.getdoc(command.callback).partition("\n\n")[0]
        assert "".join(summary.split()) in "".join(out.split())


def test_classify_lists_the_marks_of_reasoning(cli):
    _, out, _ = cli("classify", "--help")
    unlisted = [mark.open for mark in _KNOWN if mark.open.removesuffix("<|message|>") not in out]
    # The first is a <NAME:think>, and the others are second channels of listed models.
    assert unlisted == ["<seed:think>", "<|channel|>commentary", "to=commentary<|message|>"]
