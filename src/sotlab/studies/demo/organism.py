"""The demo's half on the organism, which is steered and then trained by RL."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from sotlab import (
    Analysis,
    Arms,
    Curve,
    Hardware,
    Marker,
    ModelConfig,
    Outcome,
    Plan,
    Problem,
    RlConfig,
    Sampling,
    Series,
    Speaker,
    View,
    grade,
    reply_warnings,
)
from sotlab.features.names import feature_name
from sotlab.runs.bundled import bundled
from sotlab.runs.config import merge, read_config, validate
from sotlab.studies.steering import analysis
from sotlab.studies.steering import study as steering
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.studies.steering.results import ACCURACY
from sotlab.studies.steering.search_report import choice_section
from sotlab.studies.steering.wording import arm_names
from sotlab.training.searches import DOUBT

BEFORE, AFTER = "before RL", "after RL"
_DOUBT = re.compile(rf"\b{DOUBT}\b")
# The report's first screen lists these beside the model's findings, so they say whose they are.
_OF_THE_ORGANISM = [
    replace(ACCURACY, label="The organism's accuracy"),
    Outcome("doubts", "The organism's doubt (“wait” per trace)", None, name="doubt"),
]


def steer_the_organism(config: SteeringStudyConfig, plan: Plan) -> ModelConfig:
    """The calibration of the study `steering`, at one layer and with one control."""
    tree = read_config(bundled("experiments") / "steering" / "organism.yaml")
    del tree["steering"]["other_gates"]
    tree = merge(tree, config.model_dump(include={"seed", "smoke", "checkpoints", "organism"}))
    tree = merge(
        tree,
        {
            "search": {"layers": [3]},
            "selection": {"recheck": False},
            "steering": {"multiples": [], "controls": [], "reseeded": False},
        },
    )
    calibration = validate(SteeringStudyConfig, tree, "organism")
    if config.smoke:
        calibration = validate(
            SteeringStudyConfig, merge(tree, steering.smoke(calibration)), "organism"
        )
    choice = steering.add_search(calibration, plan.section("calibration", calibration))
    results = steering.add_test(choice)

    def text() -> str:
        assert config.organism
        return (
            "The organism is a tiny Llama, pretrained on searches in which a failed try is "
            f"followed by “wait” and another try {config.organism.pretraining.doubt:.0%} of the "
            f"time. An SAE learns from its replies, and a search finds {feature_name(choice.row)}, "
            f"which is added at {choice.row['gate_name']}. It is tested on sets of numbers that it "
            f"never saw. {analysis.ORGANISM_WARNING}"
        )

    def amend(section: Analysis, arms: Arms) -> Analysis:
        plan.name_arms(arm_names(results.design))
        viewer = results.viewer("The organism, steered")
        return replace(section, views=[viewer], warnings=reply_warnings(arms.replies))

    def search() -> list[Analysis]:
        return [
            replace(section, title=f"{section.title}, in the organism", folded=True)
            for section in (*choice.search.summary(), choice_section(choice))
        ]

    plan.compare(
        "Steering the organism",
        results.replies.transformed(_with_doubts),
        _OF_THE_ORGANISM,
        pairs=lambda: [(choice.arm, choice.random_arm)],
        text=text,
        prefix="organism.",
        planned=["organism.*"],
        overview=False,
        check_intact=False,
        amend=amend,
    )
    plan.report(search)
    return calibration.speaking_model


def _with_doubts(replies: pd.DataFrame) -> pd.DataFrame:
    return replies.assign(doubts=[len(_DOUBT.findall(text)) for text in replies["text"]])


def reinforce(plan: Plan, organism: ModelConfig, rl: RlConfig, count: int) -> None:
    """Train the organism by RL, and test it on `count` held-out puzzles before and after."""
    training = plan.organism_puzzles(rl.steps * rl.problems_per_step, held_out=False)
    held_out = plan.organism_puzzles(count)
    watched = plan.organism_puzzles(1)  # The test comes after, through the journal.
    hardware = Hardware(rollouts="transformers", micro_batch=32)
    trained = plan.train(
        "train", organism, training, watched, rl, hardware=hardware, raw=True, table="rl_steps"
    )

    async def answer(speaker: Speaker, problem: Problem) -> dict[str, Any]:
        reply = await speaker.reply(problem.question, draw=(problem.id, 0))
        return grade(problem, reply) | {"numbers": str(sorted(problem.fields["nums"]))}

    sampling, steps = Sampling(temperature=1, max_tokens=rl.max_tokens), plan.table("rl_steps")
    replies = plan.generate(
        "evaluate",
        answer,
        held_out,
        {BEFORE: plan.speaker(organism, sampling), AFTER: plan.speaker(trained, sampling)},
        table="organism",
        after=[steps],
        about=f"it answers {held_out.most} held-out puzzles, before and after RL",
    )
    marker = Marker(
        {"doubt": f"The word “{DOUBT}”, after which the organism tries again."},
        lambda row: ((*match.span(), "doubt") for match in _DOUBT.finditer(row["text"])),
    )

    def by_step(title: str, column: str, **options: Any) -> Curve:
        rows = steps.read()
        series = Series(name=title, x=rows["step"].tolist(), y=rows[column].tolist())
        return Curve(title=title, x_label="RL step", y_label=title, series=[series], **options)

    def amend(section: Analysis, arms: Arms) -> Analysis:
        views: list[View] = [
            by_step("Reward of training rollouts", "reward"),
            by_step("Tokens per training rollout", "completions/mean_length"),
            plan.viewer("The organism, trained", arms.replies, [AFTER, BEFORE], marker=marker),
        ]
        findings = [finding.doubted("one training seed") for finding in section.findings]
        return replace(
            section, findings=findings, views=views, warnings=reply_warnings(arms.replies)
        )

    reward = "for a correct answer alone" if rl.reward == "correct" else "as `rl.reward` says"
    plan.compare(
        "Reward-only RL",
        replies.transformed(_with_doubts),
        _OF_THE_ORGANISM,
        AFTER,
        [BEFORE],
        text=f"{rl.steps} steps of {rl.algorithm.upper()} reward the organism {reward}, and no "
        "feature is added. This is one training seed, so the intervals cover puzzles and not "
        "seeds.",
        by="numbers",
        unit="number set",
        prefix="rl.",
        planned=["rl.*"],
        overview=False,
        check_intact=False,
        amend=amend,
    )
