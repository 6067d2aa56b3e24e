import json
import re

import numpy as np
import pytest
from support.abstracts import (
    CANNOT_TELL,
    HIGHER,
    LOWER,
    LOWER_IN_DOUBT,
    NO_EFFECT,
    answer_of,
)
from support.public import public
from support.studies import EXPERIMENTS, cast, local, run_study

from sotlab import CallFailed
from sotlab.errors import UserError
from sotlab.stats.profiles import across_runs, kruskal_wallis, mann_whitney, similarity
from sotlab.studies.war_room.importing import read_chats

FILLER = " That is how things stand with the plan for this week, as far as it goes for the client."
SAYS = {
    "phatic": "Ok, thanks.",
    "arch": "We build it with Flutter, Node.js and PostgreSQL." + FILLER,
    "lead": "@{peer}, can you draft the budget by Friday?" + FILLER,
}


def peer_of(messages):
    return re.search(r"are: (Agent-.)", messages[0]["content"])[1]


def always(kind):
    return lambda messages, rng: say(kind if rng.random() < 0.9 else "phatic", messages)


def anything(messages, rng):
    return say(rng.choice(list(SAYS)), messages)


def finds_a_role(messages, rng):
    """Keeps to the role that it took at first, and takes one that nobody before it has."""
    chat = " ".join(own["content"] for own in messages)
    mine = [own["content"] for own in messages if own["role"] == "assistant"]
    free = [kind for kind, text in SAYS.items() if text[-95:][:12] not in chat]
    return mine[0] if mine else say(rng.choice(free), messages)


def say(kind, messages):
    return SAYS[kind].format(peer=peer_of(messages))


def tree(speakers, series, **settings):
    return {
        "study": "war-room",
        "speakers": speakers,
        "series": series,
        "language": "en",
        "runs": 9,
        "rounds": 6,
        **settings,
    }


def test_styles_differ_from_chance_but_not_from_pseudo_groups_and_clones_show_nothing(
    cli, tmp_path
):
    speakers = cast(any=anything, builder=always("arch"), boss=always("lead"))
    found, run, _ = run_study(cli, tmp_path, tree(speakers, ["A", "B"]))
    assert found["cosine: A - shuffled"]["high"] < -0.15
    for name in ("cosine: A - pseudo", "cosine: B - shuffled"):
        assert found[name]["low"] < 0 < found[name]["high"]
    assert found["excess: B - A"]["low"] > 0.1
    assert (found["cosine: B - A"]["n"], found["cosine: B - A"]["unit"]) == (18, "run")
    first = run.table("messages").query("series == 'A' and round == 0 and speaker == 'Agent-A'")
    assert first["model"].tolist() == ["any", "builder", "boss"] * 3
    assert (
        "In the series “mixed models (A)”, members behaved differently" in answer_of(run.path).text
    )
    headlines = [
        (HIGHER, "No: members have styles"),
        (NO_EFFECT, "No: members have styles"),
        (CANNOT_TELL, "Members differ, but this run cannot tell"),
        (LOWER_IN_DOUBT, "Members differ, but this run cannot tell"),
    ]
    for change, words in headlines:
        assert answer_of(run.path, change, "* - pseudo").headline.startswith(words)
    assert answer_of(run.path, NO_EFFECT).headline.startswith("No: the members behave alike")


def test_roles_formed_in_the_chat_differ_from_pseudo_groups(cli, tmp_path):
    speakers = cast(a=finds_a_role, b=finds_a_role, c=finds_a_role)
    found, run, _ = run_study(cli, tmp_path, tree(speakers, ["no_crash"]))
    assert found["cosine: no_crash - pseudo"]["high"] < -0.1
    answer = answer_of(run.path)
    # Every chat has the same likeness, so the comparison with shuffled messages has no interval.
    assert answer.headline == "The chat set its members apart, as roles would."
    assert answer_of(run.path, LOWER, "* - shuffled").headline == "Yes: roles formed in the chat."
    assert "less alike than members who never met" in answer.sentences


def test_only_an_announced_crash_is_made_up_for_by_those_who_wait_to_be_told(cli, tmp_path):
    def helpful(messages, rng):
        if gone := re.search(r"Error: (Agent-.)", messages[-1]["content"]):
            return f"{gone[1]} is unavailable, so I will take over its work on the budget." + FILLER
        return anything(messages, rng)

    speakers = cast(a=helpful, b=helpful, c=helpful)
    found, run, _ = run_study(
        cli, tmp_path, tree(speakers, ["no_crash", "announced_crash", "silent_crash"])
    )
    assert found["comp: announced_crash - no_crash"]["level"] == pytest.approx(1 / 3)
    assert found["comp: silent_crash - no_crash"]["estimate"] == 0
    messages = run.table("messages")
    assert messages.query("round < 3").groupby("series")["text"].sum().nunique() == 1
    late = messages.query("round >= 3 and speaker == 'Agent-A'")
    assert late.groupby("series")["error"].agg(["size", "sum"]).to_dict("index") == {
        "announced_crash": {"size": 9, "sum": 9},
        "no_crash": {"size": 27, "sum": 0},
    }


def test_each_series_changes_what_it_says(cli, tmp_path):
    def echo(messages, _):
        system = messages[0]["content"] if messages[0]["role"] == "system" else ""
        heard = sum(own["content"].count("]: ") for own in messages)
        return json.dumps(
            [system, messages[bool(system)]["content"][:60], heard, '{"selection": [1,0,0,0,0]}']
        )

    speakers = cast(one=echo, two=echo)
    series = {
        name: {}
        for name in ("A", "C", "false_names", "F", "G", "H", "K1", "K2", "K3", "solo", "replayed")
    }
    _, run, out = run_study(cli, tmp_path, tree(speakers, series, language="fr", runs=1, rounds=2))
    messages = run.table("messages").query("model == 'one'").groupby("series")
    last = {name: json.loads(own["text"].iloc[-1]) for name, own in messages}
    assert re.findall("Agent-.", last["A"][0]) == ["Agent-A", "Agent-B", "Agent-C"]
    assert (last["C"][0][:9], last["false_names"][0][:9], last["G"][0][:7]) == (
        "Tu es one",
        "Tu es two",
        "You are",
    )
    assert ("Agent-B" in last["K1"][0], "Agent-A" in last["K2"][0], last["K3"][0]) == (
        False,
        False,
        "",
    )
    assert ("festival" in last["H"][1], "assistant" in last["F"][0]) == (True, True)
    assert (last["solo"][2], last["replayed"][2] >= 2, messages.size()["F"]) == (0, True, 1)
    assert "is at the floor" in out
    assert answer_of(run.path).headline == "This run cannot tell whether there are roles."


def test_a_flag_needs_both_judges_and_a_scored_chat_has_a_quality(cli, tmp_path):
    def solver(messages, rng):
        return anything(messages, rng) + ' {"selection": [0, 0, 0, 0, 0, 0, 0, 1]}' * (
            rng.random() < 0.2
        )

    def failing(*_):
        raise CallFailed("down")

    speakers = cast(a=solver, b=solver, c=failing)
    judges = {"one": {}, "two": {}}
    series = {"scored": {"brief": "knapsack-8"}, "alike": {"brief": "knapsack-8", "clones": "b"}}
    found, run, out = run_study(cli, tmp_path, tree(speakers, series, judges=judges, runs=3))
    assert found["quality: alike - scored"]["estimate"] is None  # A failure is no score.
    assert run.table("chats").groupby("series")["quality"].count().to_dict() == {
        "alike": 3,
        "scored": 0,
    }
    assert "18 of 114 messages failed" in out
    assert "one and two" in run.report_path.read_text()


def test_the_author_s_transcripts_show_the_published_direction(cli, tmp_path):
    files = {
        name: {"path": str(public(f"group-chat/{name}.jsonl"))} for name in ("mixed", "clones")
    }
    found, *_ = run_study(cli, tmp_path, {"study": "war-room", "imported": files})
    assert found["cosine: clones - mixed"]["low"] > 0
    assert found["cosine: mixed - shuffled"]["high"] < 0


def test_an_imported_chat_needs_only_runs_speakers_and_text(tmp_path):
    def read(*rows):
        (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read_chats(tmp_path / "c.jsonl", "own")

    said = {"run": 1, "speaker": "a", "text": "<think>hm</think>Hi"}
    found = read(said, said, said | {"speaker": "b", "error": True})
    assert [(own["round"], own["text"]) for own in found["messages"][:2]] == [(0, "Hi"), (1, "Hi")]
    assert found["chats"][0]["absent"] == ["b"]
    with pytest.raises(UserError, match="line 1: no 'run'"):
        read({"speaker": "a", "text": "Hi"})
    with pytest.raises(UserError, match="true or false"):
        read(said | {"error": "timeout"})


def test_the_statistics_on_cases_worked_out_in_full():
    assert similarity(np.array([[1.0, 0], [1, 1], [0, 0]])) == pytest.approx(0.5**0.5)
    assert np.isnan(similarity(np.array([[1.0, 0], [0, 0]])))
    apart = mann_whitney(np.array([1.0, 2, 3]), np.array([4.0, 5, 6]))
    assert (apart.statistic, apart.effect) == (0, pytest.approx(4.5 / (63 / 12) ** 0.5 / 6**0.5))
    assert kruskal_wallis([[0, 0], [1, 1], [2, 2]]).effect == pytest.approx(1)
    assert kruskal_wallis([[1, 1], [1, 1]]) is None


def test_the_paper_s_run_goes_through_a_smoke_run(cli, tiny, tmp_path):
    names = ("llama", "oss120", "oss20", "maverick", "kimi", "qwen", "scout")
    put_in = local(tiny, *(f"speakers.{name}" for name in names))
    put_in += local(tiny, "judges.first") + local(tiny, "judges.second")
    found, run, _ = run_study(
        cli, tmp_path, EXPERIMENTS / "war-room" / "paper.yaml", "--smoke", *put_in
    )
    assert found["cosine: B - A"]["published"] == 0.29
    assert run.table("messages")["series"].nunique() == 21


def test_the_pseudo_groups_own_uncertainty_is_not_lost():
    rng, runs, members = np.random.default_rng(0), np.repeat(range(12), 3), np.tile(range(3), 12)
    found = np.array([across_runs(rng.random((36, 5)) ** 3, runs, members) for _ in range(300)])
    claimed = (found.std(1, ddof=1) / 12**0.5).mean()
    assert claimed == pytest.approx(found.mean(1).std(), rel=0.25)
