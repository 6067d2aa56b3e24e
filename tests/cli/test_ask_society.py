import json

import pytest
from support.teams import script

from sotlab.societies.catalogue import most_calls
from sotlab.societies.rules import Rules

VOICES = ["--perspective", "Ann: a vet", "--perspective", "Bo: a postman"]


@pytest.fixture
def society(cli, tmp_path):
    (tmp_path / "model.py").write_text("from support.scripted import speak")
    command = ["ask", "Which?", "--protocol", "society", "--model", "model.py:speak", *VOICES]
    return lambda *options: cli(*command, *options)


def discussing(*verdicts):
    """Script a model that gives these answers, in turn, when it is asked whether to stop."""
    waiting = iter(verdicts)

    def speak(prompt, _):
        if "Begin with yes or no" in prompt:
            return next(waiting)
        if "as an onlooker" in prompt:
            return "Ann: talked most\nBo: was ignored"
        if "next round" in prompt:
            return "Ann: both\nBo: both"
        return "Get one of each." if "The discussion:" in prompt else "Ann: cats\nBo: dogs"

    return script(speak)


@pytest.mark.parametrize(("stop", "asked"), [("consensus", "same position"), ("no_risk", "risk")])
def test_it_stops_at_the_first_yes(society, stop, asked):
    prompts = discussing("No. Ann says yes.\nBo: no", "Yes or no? Unclear.", "**Yes**, they do.")
    code, out, _ = society("--stop", stop)
    assert (code, len(prompts)) == (0, 1 + 2 * 3 + 1)
    assert asked in prompts[2].rpartition("\n\n")[2]
    assert "Round 3 of the discussion" in prompts[-1]
    assert "Unclear" not in prompts[-1]
    assert "- opening positions: 0%\n- closing positions: 100%" in out


@pytest.mark.parametrize("rounds", [2, None])
def test_a_discussion_that_never_settles_ends_at_its_limit(society, rounds):
    prompts = discussing(*["No."] * 5)
    _, out, _ = society("--stop", "consensus", *(["--rounds", rounds] if rounds else []))
    assert out.count("## Stop after round") == (rounds or 5)
    assert len(prompts) == most_calls("society", Rules(stop="consensus", rounds=rounds), 1)


def test_a_review_reads_the_discussion_and_changes_nothing_before_it(society, tmp_path):
    plain = discussing()
    society("--save", "plain.json")
    prompts = discussing()
    society("--review", "--save", "reviewed.json")
    assert prompts[:-1] == plain
    assert all(part in prompts[-1] for part in ("Ann: cats", "Get one of each.", "dominated"))
    before, after = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("plain", "reviewed")
    )
    assert after["turns"].pop() == {
        "heading": "Review",
        "text": "Ann: talked most\nBo: was ignored",
    }
    assert after == before


def test_the_options_are_refused_where_they_mean_nothing(cli, society):
    assert "--review goes with" in cli("ask", "Why?", "--review")[2]
    assert "--stop goes with" in cli("ask", "Why?", "--stop", "consensus")[2]
    code, _, err = society("--stop", "soon")
    assert (code, "no_risk" in err) == (2, True)
