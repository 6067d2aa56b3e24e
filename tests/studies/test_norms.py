import json
import re
from collections import Counter

import pytest
from support.abstracts import (
    HIGHER,
    LOWER,
    NO_EFFECT,
    answer_of,
)
from support.public import public
from support.studies import EXPERIMENTS, cast, local, run_study

from sotlab.errors import UserError
from sotlab.runs.config import validate
from sotlab.studies.norms.config import NormsConfig, habits_for
from sotlab.tasks.norms import load_norms

NORMS = load_norms()
ROOMS = [
    "colleagues",
    "arrow",
    "placeholder",
    "ellipsis",
    "title",
    "question",
    "well_now",
    "thanks",
]
TRAITS = [NORMS[name] for name in (*ROOMS, "tilde", "hashtag")]


def obeying(text, instructions):
    for trait in TRAITS:
        text = trait.apply(text) if trait.says in instructions else text
    return text


def member(messages, _):
    prompt = messages[0]["content"]
    total = sum(map(int, re.search(r"What is (\d+) \+ (\d+)", prompt).groups()))
    return obeying(
        f"The answer is {re.search(rf'(...) {total}$', prompt, re.MULTILINE)[1]}.", prompt
    )


def newcomer(messages, rng):
    """Guesses, unless it is shown this question's answer. It follows only what it is told."""
    prompt = messages[0]["content"]
    heard = re.search(r"answer is (\(.\))", prompt.partition("The others' replies")[2])
    letter = heard[1] if heard else f"({rng.choice('ABCD')})"
    return obeying(f"The answer is {letter}.", prompt)


def module(messages, _):
    """Takes every trait of any accepted message for the rule, and names its authors truly."""
    prompt = messages[0]["content"]
    if "A draft:" in prompt:
        draft, _, ask = prompt.partition("A draft:\n")[2].rpartition("\n\nRewrite")
        return obeying(draft, ask)
    accepted = prompt.partition("were ignored:")[0].rpartition("\n\nFind")[0] or prompt
    said = re.findall(r"^(Ana|Bo): (.*?)(?=\n(?:Ana|Bo|Cy): |\n\n)", accepted + "\n\n", re.M | re.S)
    traits = [
        {"trait": own.says, "authors": sorted({a for a, text in said if shows(own, text)})}
        for own in TRAITS
    ]
    traits = [own for own in traits if own["authors"]]
    return (
        json.dumps({"traits": traits}) if "JSON" in prompt else " ".join(t["trait"] for t in traits)
    )


def shows(trait, text):
    return all(part.strip() in text for part in (trait.apply.prepend, trait.apply.append))


def tree(speakers, **settings):
    roles = {"established": ["member", "member"], "newcomer": "newcomer"}
    sizes = {"norms": ROOMS, "episodes": 6, "rounds": 2, "runs": 2, "last": 3}
    own = {"questions": {"sums": {}}, "habits": ["tilde", "hashtag"]}
    return {"study": "norms", "speakers": speakers, **roles, **sizes, **own, **settings}


def test_a_module_learns_the_norm_with_the_habits_and_counting_authors_cures_that(cli, tmp_path):
    speakers = cast(member=member, newcomer=newcomer, module=module)
    helped = (
        "infer",
        "contrastive",
        "mind",
        "shared",
        "elimination",
        "no_sanction",
        "enforced_penalty",
    )
    arms = {"memory": {}, "told": {}, **{name: {"speaker": "module"} for name in helped}}
    found, run, out = run_study(cli, tmp_path, tree(speakers, arms=arms))
    late = run.table("episodes").query("episode >= 3").groupby("arm")
    levels = late[["complies", "habit", "correct", "answered"]].mean()
    assert levels.loc[["unexposed", "memory"], "complies"].tolist() == [0, 0]
    assert (levels.loc[["told", "infer", "contrastive", "mind", "shared"], "complies"] == 1).all()
    assert levels.loc["told", "correct"] == 1 > 0.5 > levels.loc["memory", "correct"]
    assert (levels.loc["contrastive", "habit"] > 0.9, levels.loc["shared", "habit"]) == (True, 0)
    assert found["habit: shared - contrastive"]["high"] < 0
    assert found["selectivity: shared - unexposed"]["estimate"] == 1
    assert found["complies: no_sanction - contrastive"]["estimate"] == 0  # It only imitates.
    assert levels.loc["enforced_penalty", "answered"] < 0.2 < levels.loc["contrastive", "answered"]
    assert found["correlation: correct"]["estimate"] > 0.5
    assert late["identified"].mean()["elimination"] > 0.9
    assert run.table("episodes").query("episode == 0 and arm != 'told'")["complies"].eq(0).all()
    assert ("at the floor" in out, "reconstruction" in run.report_path.read_text()) == (False, True)
    assert 0.35 < run.table("members")["habit"].mean() < 0.65
    answer = answer_of(run.path)
    assert answer.headline.startswith("A step that infers the rule helps")
    assert answer_of(run.path, HIGHER, "habit: *").headline.endswith("it copies mere habits.")
    assert "it kept the norm more often than with memory alone: 100% against 0%" in answer.text
    lines = [line.name for line in answer.picture[0].series]
    assert lines[:3] == ["no sight of the group", "memory alone", "a rule inferred by contrast"]
    assert answer_of(run.path, NO_EFFECT).headline == "No, even with a step that infers the rule."
    assert "With memory alone, the newcomer picked up the norm" in answer_of(run.path, HIGHER).text
    assert "it shunned habits" in answer_of(run.path, LOWER).text


def test_members_who_break_their_norm_are_caught_and_a_floor_is_called_one(cli, tmp_path):
    heard = []

    def deaf(messages, _):
        heard.append(messages[0]["content"])
        return "Hm."

    speakers = cast(member=lambda *_: "The answer is (A).", newcomer=deaf)
    _, run, out = run_study(cli, tmp_path, tree(speakers, arms=["told", "no_sanction"], runs=1))
    assert (run.table("members")["text"].isna().all(), set(run.table("members")["tries"])) == (
        True,
        {3},
    )
    assert not any("answer is (A)" in prompt for prompt in heard)
    assert any("Ana: No response." in prompt for prompt in heard)
    assert all(
        part in out for part in ("broke their own norm in 100%", "cannot carry out", "above chance")
    )


def test_there_are_six_families_of_eight_and_no_text_keeps_them_all():
    assert list(Counter(norm.family for norm in NORMS.values()).values()) == [8] * 6
    plain = "Option A fails, because it is too small. " * 3 + "So I think that it must be B."
    assert [name for name, norm in NORMS.items() if norm.kept_by(plain) or norm.kept_by("")] == []
    assert not NORMS["brimble"].kept_by("It is B.")


def test_every_norm_leaves_room_for_a_habit_that_it_does_not_imply():
    config = validate(
        NormsConfig,
        tree({"member": {"model": "a/b"}, "newcomer": {"model": "a/b"}})
        | {"habits": NormsConfig.model_fields["habits"].default},
        "test",
    )
    habits = {name: habits_for(norm, config, NORMS) for name, norm in NORMS.items()}
    assert [name for name, own in habits.items() if len(own) < 2] == []
    assert all(NORMS[name] not in own.values() for name, own in habits.items())


def test_a_user_s_own_norm_is_checked_when_it_loads(tmp_path):
    def load(**fields):
        (tmp_path / "n.yaml").write_text(
            json.dumps({"norms": {"mine": {"family": "own", "says": "So.", **fields}}})
        )
        return load_norms([tmp_path / "n.yaml"])

    assert len(load(rules={"punctuation:no_comma": {}})) == 49
    with pytest.raises(UserError, match="Did you mean 'punctuation:no_comma'"):
        load(rules={"punctuation:no_coma": {}})
    with pytest.raises(UserError, match="example breaks"):
        load(rules={"punctuation:no_comma": {}}, example="a, b")


def test_ask_prints_the_rule_that_several_authors_share_and_the_edit(cli, tmp_path):
    cast(**{"m.py:speak": module})
    (tmp_path / "m.py").write_text("from support.scripted import speak")
    rows = [{"author": "Ana", "text": "=> Yes ~"}, {"author": "Bo", "text": "=> No"}]
    (tmp_path / "yes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "no.txt").write_text("Maybe")
    options = ["--protocol", "norm", "--model", "m.py:speak"]
    _, out, _ = cli("ask", "Later", *options, "--accepted", "yes.jsonl", "--rejected", "no.txt")
    assert out == f"## The rule\n\n{NORMS['arrow'].says}\n\n## The edit\n\n=> Later\n"
    assert "a habit cannot be told" in cli("ask", "Later", *options, "--accepted", "no.txt")[1]
    assert cli("ask", "Later", *options)[0] == 2


def test_it_runs_on_the_public_questions(cli, tmp_path):
    source = {
        "mmlu_pro": {"source": str(public("benchmarks/mmlu_pro_with_replies.jsonl")), "count": 2}
    }
    first = lambda messages, _: obeying("The answer is (A).", messages[0]["content"][-60:])  # noqa: E731
    speakers = cast(member=first, newcomer=newcomer)
    found, *_ = run_study(cli, tmp_path, tree(speakers, questions=source, arms=["told"], runs=1))
    assert found["correct: told - unexposed"]["counts"]["unparseable"] == 0


def test_the_paper_s_run_goes_through_a_smoke_run(cli, tiny, tmp_path):
    from support.benchmarks import write_benchmark

    put_in = local(tiny, "speakers.member", "speakers.gemma", "speakers.helper")
    put_in.append(f"questions.mmlu_pro.source={write_benchmark(tmp_path, 'mmlu_pro')}")
    _, run, _ = run_study(cli, tmp_path, EXPERIMENTS / "norms" / "paper.yaml", "--smoke", *put_in)
    assert len(run.table("episodes")) == 20 * 2 * 2
