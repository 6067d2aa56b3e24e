"""What each study says of verdicts that its other tests do not meet, with no run."""

import pytest
from support.abstracts import CANNOT_TELL, HIGHER, LOWER, LOWER_IN_DOUBT, NO_EFFECT, came_out
from support.studies import EXPERIMENTS

from sotlab import Finding, Plan
from sotlab.judging.codebook import load_codebook
from sotlab.plan.core import Shared
from sotlab.report.answer import Answer
from sotlab.report.views import Page
from sotlab.runs.config import read_config, validate
from sotlab.runs.folder import Run
from sotlab.studies.bridges import wording as bridges
from sotlab.studies.bridges.config import BridgesConfig
from sotlab.studies.collaboration_gap import wording as mazes
from sotlab.studies.collaboration_gap.config import MazeStudyConfig
from sotlab.studies.emergence import wording as emergence
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.studies.norms import wording as norms
from sotlab.studies.norms.config import NormsConfig
from sotlab.studies.traces.config import TracesConfig
from sotlab.studies.traces.wording import add_wording


@pytest.fixture
def told(tmp_path):
    """A plan, after a study's `tell` has worded one of the bundled experiments."""

    def told(tell, config_class, file, **changes):
        config = validate(config_class, read_config(EXPERIMENTS / file) | changes, "test")
        plan = Plan(config, Shared(Run(tmp_path / "none")))
        tell(config, plan)
        return plan

    return told


def found(name, change, description="", control=""):
    """A planned finding. Its outcome, arm and control are by default those in its name."""
    outcome, _, arms = name.partition(": ")
    arm, _, named_control = arms.partition(" - ")
    figures = dict.fromkeys(["estimate", "low", "high"]) | {"n": 40, "unit": "problem"}
    described = {"description": description or f"{outcome}: {arm}", "planned": True}
    return change(Finding(name=name, control=control or named_control, **figures, **described))


def answer(plan, *findings):
    said = {key: vars(plan.words)[key] for key in ("sayings", "conclusions", "arm_names")}
    page = Page(title="?", sections=[], **said)
    return Answer.of(page, {finding.name: finding for finding in findings})


def test_a_trained_pair_reads_as_an_abstract(told):
    plan = told(mazes.tell, MazeStudyConfig, "collaboration-gap/organism.yaml")
    closed = {"pair": came_out(0.69, 0), "shuffled": came_out(0, 0.33), "solo": CANNOT_TELL}
    findings = [
        found("strict: pair weak + weak - halves weak", came_out(0.72, 1)),
        found("strict: pair strong + strong - halves strong", came_out(1, 1)),
        *(
            found(f"closed: {arm}", change, f"Closed: trained on {arm}", "untrained")
            for arm, change in closed.items()
        ),
        found("strict: trained on pair - trained on shuffled", came_out(0.91, 0.63)),
        found("strict: trained on pair - trained on solo", came_out(0.91, 0.7)),
    ]
    assert answer(plan, *findings).text == (
        "Not always: “weak” has a collaboration gap, which RL on the pair's score narrows. In a "
        "pair, “strong” did as well as alone: 100% against 100% of the way to the goal. In a pair, "
        "“weak” did worse than alone: 72% against 100% of the way to the goal. RL on the pair's "
        "score closed 69% of the gap. RL on shuffled scores widened the gap by 33%. RL on solo "
        "play did not clearly change the gap. Rewarding the pair beat RL on shuffled scores and "
        "RL on solo play: 91% against 63–70%."
    )


def test_two_players_with_a_gap_keep_their_own_figures(told):
    plan = told(mazes.tell, MazeStudyConfig, "collaboration-gap/organism.yaml")
    weak = found("strict: pair weak + weak - halves weak", LOWER)
    strong = found("strict: pair strong + strong - halves strong", came_out(0.7, 0.9))
    text = answer(plan, weak, strong).text
    assert "“weak” did worse than alone: 20% against 40%" in text
    assert "“strong” did worse than alone: 70% against 90%" in text


def test_a_gap_in_a_log_is_not_hidden_by_players_who_have_none(told):
    def tell(config, plan):
        mazes.tell(config, plan)
        mazes.conclude(config, plan, [logged.name])

    logged = found("imported.strict: pair log - solo log", LOWER)
    imported = {"log": {"path": "log.jsonl", "grader": "maze"}}
    plan = told(tell, MazeStudyConfig, "collaboration-gap/organism.yaml", imported=imported)
    played = [found(f"strict: pair {n} + {n} - halves {n}", NO_EFFECT) for n in ("weak", "strong")]
    assert answer(plan, *played, logged).headline == "Not always: some have a collaboration gap."


def test_bridges_where_nothing_is_clear_has_a_sentence_for_each_experiment(told):
    plan = told(bridges.tell, BridgesConfig, "bridges/small.yaml")
    findings = [
        found("dialogue.correct: agents at 72 - society at 72", CANNOT_TELL),
        found("dialogue.correct: agents at 144 - society at 144", CANNOT_TELL),
        found("surprise.discernment: feature at 1 - random at 1", CANNOT_TELL),
        found("clones.quality: feature-clones - random-clones", CANNOT_TELL),
        found("training.mazes.gap_matched: step last - step 0", CANNOT_TELL),
    ]
    assert answer(plan, *findings).text == (
        "This run cannot tell, in any experiment. Separate agents did not clearly differ from one "
        "model voicing them all, in accuracy at 72 tokens (50% against 40%) and 144 tokens (50% "
        "against 40%). Steering by the feature did not clearly differ from random steering at "
        "catching false statements (net 50% against 40%). Clones steered by features did not "
        "clearly differ from clones steered at random in quality (0.50 against 0.40). At matched "
        "skill, the last step did not clearly differ from step 0 as a partner in a maze (+10 "
        "points)."
    )


ONLY_DIALOGUE = dict.fromkeys(["surprise", "clones", "training"])


@pytest.mark.parametrize(
    ("first", "second", "headline"),
    [
        (HIGHER, HIGHER, "Yes."),
        (HIGHER, LOWER, "Clearly so only in some cases."),
        (LOWER, CANNOT_TELL, "Not clearly."),
        (LOWER, NO_EFFECT, "No."),
    ],
)
def test_the_dialogue_alone_is_answered_over_all_its_budgets(told, first, second, headline):
    plan = told(bridges.tell, BridgesConfig, "bridges/small.yaml", **ONLY_DIALOGUE)
    findings = [
        found(f"dialogue.correct: agents at {budget} - society at {budget}", change)
        for budget, change in ((72, first), (144, second))
    ]
    assert answer(plan, *findings).headline == headline


def test_the_dialogue_alone_takes_outcomes(told):
    changes = ONLY_DIALOGUE | {"outcomes": ["accuracy"]}
    words = told(bridges.tell, BridgesConfig, "bridges/small.yaml", **changes).words
    assert (words.question, words.conclusions) == ("", [])


@pytest.mark.parametrize(
    ("memory", "inferring", "headline"),
    [
        (NO_EFFECT, HIGHER, "Only with a step that infers the rule."),
        (LOWER, HIGHER, "Not from memory alone, though inferring the rule does better than that."),
        (CANNOT_TELL, CANNOT_TELL, "This run cannot tell."),
    ],
)
def test_a_norm_is_not_learnt_by_beating_a_memory_that_does_harm(told, memory, inferring, headline):
    plan = told(norms.tell, NormsConfig, "norms/paper.yaml")
    findings = [
        found("complies: memory - unexposed", memory),
        found("complies: contrastive - memory", inferring),
        found("habit: contrastive - unexposed", HIGHER),
    ]
    assert answer(plan, *findings).headline == f"{headline} When it infers, it copies mere habits."


@pytest.mark.parametrize("accuracy", [LOWER, NO_EFFECT, CANNOT_TELL])
def test_doubt_that_grows_while_accuracy_does_not_answers_nothing(told, accuracy):
    plan = told(emergence.of_trained, EmergenceConfig, "emergence/small.yaml")
    findings = [
        found("organism.correct: none - step 0", accuracy),
        found("organism.rate_doubt: none - step 0", HIGHER),
    ]
    headline = answer(plan, *findings).headline
    assert headline == "This run cannot tell, since accuracy did not clearly rise."


@pytest.fixture
def of_traces(told):
    """The answer on two conversational labels, after these changes."""
    codebook = load_codebook("default")
    names = [f"cues.p.prevalence.{label}" for label in codebook.group("conversational")[:2]]
    pairs = {"p": {"arm": "a", "control": "b"}}

    def tell(config, plan):
        add_wording(config, plan, codebook, names)

    plan = told(tell, TracesConfig, "traces/reasoningflow.yaml", pairs=pairs)
    return lambda *changes: answer(
        plan, *(found(n, change, "X: a", "b") for n, change in zip(names, changes, strict=True))
    )


@pytest.mark.parametrize(
    ("first", "second", "headline"),
    [
        (HIGHER, HIGHER, "They converse more than the control, in each of these ways."),
        (HIGHER, CANNOT_TELL, "They converse more than the control in some ways"),
        (LOWER, NO_EFFECT, "They converse less than the control in some ways"),
        (HIGHER, LOWER, "The results are mixed."),
        (HIGHER, LOWER_IN_DOUBT, "The results are mixed."),
        (NO_EFFECT, NO_EFFECT, "They converse about as much as the control."),
        (NO_EFFECT, CANNOT_TELL, "No clear difference showed."),
        (LOWER_IN_DOUBT, CANNOT_TELL, "This run cannot tell."),
    ],
)
def test_traces_has_a_headline_however_its_labels_come_out(of_traces, first, second, headline):
    assert of_traces(first, second).headline.startswith(headline)


def test_unlike_shares_are_called_alike_only_allowing_for_length(of_traces):
    def by_length(finding):
        return NO_EFFECT(finding).model_copy(update={"level": 0.9})

    assert of_traces(by_length, by_length).sentences.startswith(
        "Allowing for length, a had about as many traces as b with question answering (90% against"
    )
