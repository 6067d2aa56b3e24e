import json
import shutil
from pathlib import Path

import pytest
from support.teams import script

from sotlab import CallFailed
from sotlab.api.asking import Transcript


@pytest.fixture
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("script") / "model.py"
    path.write_text("from support.scripted import speak")
    return f"{path}:speak"


def test_independent_answers_are_merged_by_the_criterion_and_saved(cli, model, tmp_path):
    answers = iter(["red fox", "red hen", "blue owl", "red fox\x1b[2J"])
    prompts = script(lambda *_: next(answers))
    code, out, _ = cli("ask", "Which?", "--model", model, "--criterion", "wit", "--save", "t.json")
    assert ["red" in prompt for prompt in prompts] == [False, False, False, True]
    assert "The goal: wit" in prompts[-1]
    assert (code, "\x1b" in out, "- round 0: 11%" in out) == (0, False, True)
    saved = json.loads((tmp_path / "t.json").read_text())
    assert [turn["text"] for turn in saved["turns"]][:3] == ["red fox", "red hen", "blue owl"]
    assert [path.name for path in tmp_path.iterdir()] == ["t.json"]


def test_an_exchange_shows_how_far_it_converged(cli, model, tmp_path):
    other = shutil.copy(model.rpartition(":")[0], Path(model).with_name("other.py"))
    script(
        lambda prompt, rng: "agreed" if "member" in prompt else str(rng.getrandbits(40)),
    )
    models = ["--model", model, "--model", f"{other}:speak"]
    _, out, _ = cli(
        "ask", "Which?", "--protocol", "exchange", *models, "--rounds", 1, "--save", "t.md"
    )
    assert "- round 0: 0%\n- round 1: 100%" in out
    assert (tmp_path / "t.md").read_text() == f"# Which?\n\n{out}"


def test_a_society_is_one_model_with_named_voices(cli, model):
    talk = "Ann: cats\n**Bo:** dogs\nAnn: both\nBo: both"
    prompts = script(lambda prompt, _: "Both." if "Ann: cats" in prompt else talk)
    voices = ["--perspective", "Ann: a vet", "--perspective", "Bo: a postman"]
    _, out, _ = cli("ask", "Which?", "--protocol", "society", "--model", model, *voices)
    assert (len(prompts), "- Bo: a postman" in prompts[0]) == (2, True)
    assert "- opening positions: 0%\n- closing positions: 100%" in out


def test_a_real_engine_streams_and_its_cut_off_turns_are_counted(cli, tiny):
    code, out, _ = cli("ask", "Why?", "--model", tiny(), "--max-tokens", 5)
    assert (code, out.count("## Round"), "turns were cut off" in out) == (0, 4, True)


def test_one_turn_is_shown_as_it_comes_while_the_others_wait():
    written = []
    transcript = Transcript(written.append)
    with transcript.listen("A") as first:
        with transcript.listen("B") as second:
            second("b")
            first("a")
        assert "".join(written) == "## A\n\na"
    assert "".join(written) == "## A\n\na\n\n## B\n\nb\n\n"


def test_no_answer_is_an_error_with_its_cause(cli, model):
    def fail(*_):
        raise CallFailed("The line is down.")

    script(fail)
    code, _, err = cli("ask", "Why?", "--model", model)
    assert (code, "The line is down." in err) == (1, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([" "], "question is empty"),
        (["Why?", "--protocol", "independent"], "is called moa"),
        (["Why?", "--protocol", "debat"], "Did you mean 'debate'"),
        (["Why?", "--rounds", 2], "no use for --rounds"),
        (["Why?", "--protocol", "society", "--perspective", "Ann"], "at least 2"),
        (["Why?", "--save", "."], "is a folder"),
    ],
)
def test_a_mistake_is_named_before_any_model_loads(cli, options, message):
    code, _, err = cli("ask", *options)
    assert (code, message in err) == (2, True), err
