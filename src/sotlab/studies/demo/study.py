"""Can a feature or a reward make a small model doubt itself, and does it help?

An SAE feature is steered beside a random direction: first in the organism, a toy model built so
that doubt helps it, and then in a small language model. Last, RL rewards the organism for right
answers alone.
"""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from sotlab import (
    Analysis,
    Arms,
    Items,
    JudgeConfig,
    ModelConfig,
    Outcome,
    Plan,
    Problem,
    RlConfig,
    reply_warnings,
)
from sotlab.features.config import RatingConfig, ScanConfig, SearchConfig
from sotlab.features.names import feature_name
from sotlab.runs.settings import Role
from sotlab.studies.demo import wording
from sotlab.studies.demo.organism import reinforce, steer_the_organism
from sotlab.studies.steering import analysis, controls, details
from sotlab.studies.steering import study as steering
from sotlab.studies.steering.config import (
    OUTCOMES,
    ArmsConfig,
    OrganismConfig,
    SelectionConfig,
    SteeringStudyConfig,
)
from sotlab.studies.steering.results import ACCURACY
from sotlab.studies.steering.search_report import choice_section
from sotlab.studies.steering.wording import arm_names, target_in_words
from sotlab.tasks.benchmarks.sampling import puzzle_problem
from sotlab.tasks.countdown import Puzzle, PuzzleConfig, generate

PAPER = (
    "It tells the story of Kim et al. (arXiv 2601.10825) on toy models. It shows that the parts "
    "work, and none of its figures can be compared with theirs."
)
_IN_PROSE = (
    "Tell a friend the story of how you once tried to make {target} from the numbers {numbers}. "
    "Use short, lively sentences."
)
_FLOOR = 0.15
# The first screen lists this beside the organism's findings, so it says whose it is.
_OF_THE_MODEL = "The language model's fluent replies with a marker"


class Config(SteeringStudyConfig):
    """The settings of the study `steering`, at the demo's sizes, and those of its RL."""

    model: Annotated[ModelConfig, Role.FIXED] = ModelConfig.model_validate(
        {"name": "HuggingFaceTB/SmolLM2-135M-Instruct", "engine": {"batch_size": 24}}
    )
    """The model whose features are found and steered. Its small batch keeps the demo under 2 GB."""
    prompt: str = _IN_PROSE
    """The prompt, with `{target}` and `{numbers}` in it. The default asks for prose, since a tiny
    model's bare sums have no sentence ends. `{question}` asks the puzzle itself, and scores the
    answer."""
    problems: dict[Literal["countdown"], PuzzleConfig] = Field(  # type: ignore[assignment]
        {"countdown": PuzzleConfig(count=32)}, min_length=1
    )
    """The Countdown puzzles, of which the first few choose the feature."""
    scan: ScanConfig = ScanConfig(tokens=6000)
    search: SearchConfig = SearchConfig(route="gradient", candidates=6, screen_tokens=384)
    judge: JudgeConfig = JudgeConfig(instruments=("conversational", "cognitive"))
    """The judge that labels the replies, and rates how conversational a feature's contexts are."""
    rating: RatingConfig = RatingConfig(features=64)
    selection: SelectionConfig = SelectionConfig(problems=8, features=6, doses=(1,), sampled=3)
    steering: ArmsConfig = ArmsConfig(
        only_at="sentence_ends", doses={"residual": ()}, controls=(), reseeded=False
    )
    """The gate, any further doses, and any controls beside the random direction."""
    organism: OrganismConfig | None = OrganismConfig()
    """The organism is a tiny pretrained model that sotlab steers and then trains with RL. `null`
    leaves that half of the demo out."""
    rl: RlConfig = RlConfig(
        steps=80,
        problems_per_step=8,
        rollouts=8,
        learning_rate=2e-4,
        max_tokens=96,
        schedule="linear",
        kl=0,
        reward="correct",
    )
    """How the organism is trained."""

    @property
    def steered_organism(self) -> None:
        """None, since the demo steers the organism as well as `model`, and not in its place."""

    def prompt_text(self, problem: Problem) -> str:
        """The question, since each puzzle is posed with `prompt` when it is made."""
        return problem.question

    @model_validator(mode="after")
    def _prompt_names_the_problem(self) -> Self:
        names_both = "{target}" in self.prompt and "{numbers}" in self.prompt
        if not (names_both or "{question}" in self.prompt):
            raise ValueError("prompt: it needs {target} and {numbers}, or {question}")
        return self

    @model_validator(mode="after")
    def _leaves_problems_to_test(self) -> Self:
        if self.problems["countdown"].count <= self.selection.problems + self.own_problems:
            raise ValueError("selection.problems and own_problems leave no problem to test on")
        return self


def study(config: Config, plan: Plan) -> None:
    _introduce(config, plan)
    organism = steer_the_organism(config, plan) if config.organism else None
    _steer_the_model(config, plan)
    # Last, so that TRL's libraries are not in memory beside the larger model.
    if config.organism and organism:
        reinforce(plan, organism, config.rl, config.organism.held_out)


def _introduce(config: Config, plan: Plan) -> None:
    """The report's sentences, and a question and method that fit the parts that this run has."""
    steered = "A given direction" if config.direction else "An SAE feature"
    if not config.organism:
        method = f"{steered} is steered in a language model, beside a random direction."
        plan.ask("" if plan.outcomes else "Can steering make a small model doubt itself?", method)
        plan.cite(PAPER)
    else:
        wording.say_of_the_organism(plan)
        reward = (
            "for right answers alone" if config.rl.reward == "correct" else "as `rl.reward` says"
        )
        plan.ask(
            "",
            "The organism is a toy model, built so that doubt helps it. An SAE feature is steered "
            f"in it, beside a random direction. Then, with no steering, RL rewards it {reward}. "
            f"{steered} is also steered in a language model.",
        )


def smoke(config: Config) -> dict[str, Any]:
    sizes = steering.smoke(config)
    return {"problems": {"countdown": {"count": 6}}} | sizes


def _steer_the_model(config: Config, plan: Plan) -> None:
    problems = [_posed(puzzle, config.prompt) for puzzle in _puzzles(config)]
    choice = steering.add_search(config, plan, Items(lambda: problems, len(problems)))

    def search() -> list[Analysis]:
        pages = [] if config.direction else [choice.search.page(choice.row, folded=True)]
        return [*choice.search.summary(), replace(choice_section(choice), folded=True), *pages]

    plan.report(search)
    results = steering.add_test(choice)
    plotted = [
        replace(OUTCOMES["fluent_marker_rate"], label=_OF_THE_MODEL),
        OUTCOMES["degenerate_rate"],
    ]
    outcomes = [OUTCOMES["marker_rate"], *plotted, ACCURACY]
    if results.replies.verdicts and results.replies.verdicts.codebook.group("conversational"):
        outcomes.insert(-1, Outcome.of_label("group_conversational"))

    def text() -> str:
        return (
            f"{feature_name(choice.row).capitalize()} is added at {choice.row['gate_name']}, on "
            "puzzles that played no part in choosing it. Its control is a random direction of "
            "equal norm at the same places, new for each puzzle. A degenerate reply is empty, "
            "loops, or is far less likely than sound text."
        )

    def amend(section: Analysis, arms: Arms) -> Analysis:
        """What is true of a tiny model by design goes in the text, and is no warning."""
        plan.name_arms(arm_names(results.design))
        wording.say_of_the_model(plan, config.model.name, target_in_words(results.design))
        replies, findings = arms.replies, section.findings
        notes = [f"Of {len(replies)} replies, {replies['truncated'].sum()} reach the token limit."]
        scores = replies["correct"].astype(float)
        if scores.groupby(replies["arm"]).mean().max() <= _FLOOR:
            notes.append(
                f"Only {scores.sum():.0f} solve their puzzle, too few to compare accuracy."
            )
            findings = [finding for finding in findings if not finding.is_named(["accuracy: *"])]
        warnings = reply_warnings(replies.drop(columns="correct").assign(truncated=False))
        return replace(
            section,
            text=" ".join([section.text, *notes, *analysis.never_opened(results)]),
            findings=findings,
            views=[
                results.viewer("Steered replies"),
                *results.curves(plotted),
                analysis.dose_grid(results.design),
            ],
            warnings=warnings,
        )

    plan.compare(
        "Steering",
        results.replies,
        outcomes,
        pairs=lambda: results.against_random(choice.kind),
        text=text,
        planned=["fluent_marker_rate: *"],
        overview=False,
        check_intact=False,
        amend=amend,
    )
    # At the demo's defaults, these add nothing.
    controls.compare_with_other_controls(results)
    if config.explainer:
        plan.report(lambda: [details.diversity(results)])


def _puzzles(config: Config) -> list[Puzzle]:
    """The puzzles that choose the feature, and then those that test it."""
    settings, aside = config.problems["countdown"], config.selection.problems + config.own_problems
    tested = settings.count - aside
    # The two sets take turns in one seeded list, so that either can grow and leave the other.
    both = generate(settings.model_copy(update={"count": 2 * max(aside, tested)}), config.seed)
    return both[::2][:aside] + both[1::2][:tested]


def _posed(puzzle: Puzzle, prompt: str) -> Problem:
    """The puzzle in the prompt's words. It is scored only if the prompt has its `{question}`."""
    problem = puzzle_problem(puzzle)
    numbers = f"{', '.join(map(str, puzzle.nums[:-1]))} and {puzzle.nums[-1]}"
    question = prompt.replace("{target}", str(puzzle.target)).replace("{numbers}", numbers)
    return replace(
        problem,
        id=puzzle.id,
        question=question.replace("{question}", problem.question),
        grader=problem.grader if "{question}" in prompt else "",
    )
