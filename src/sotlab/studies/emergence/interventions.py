"""Arms that take a behaviour away during RL, to ask whether it causes the gain."""

from pathlib import Path
from typing import Any

from sotlab.engines.model import Model
from sotlab.errors import UserError, suggest
from sotlab.judging.codebook import load_codebook
from sotlab.judging.panel import seat
from sotlab.plan import penalties
from sotlab.plan.plan import Plan
from sotlab.runs.inputs import input_digests
from sotlab.studies.emergence.config import EmergenceConfig
from sotlab.training.jobs import Penalty


def check_penalties(config: EmergenceConfig, plan: Plan) -> None:
    for name, arm in config.interventions.items():
        if arm.penalise in (None, penalties.DOUBT):
            continue
        judge = config.judge.model_copy(update={"instruments": None})
        labels = seat(judge, load_codebook(config.codebook), plan.run.journal).labels
        if arm.penalise not in labels:
            raise UserError(
                f"interventions.{name}.penalise: the judge does not give {arm.penalise!r}. "
                f"{suggest(arm.penalise, [penalties.DOUBT, *labels])}"
            )
        if judge.model and not (judge.model.url or judge.model.script):
            raise UserError(
                f"interventions.{name}: a judge in the reward is called at every step, beside the "
                "trainer. Put it behind a server, or use a trained judge."
            )


def identity(config: EmergenceConfig, name: str) -> dict[str, Any]:
    """The part of a policy's key that stands for its intervention. Empty for any other arm."""
    if not (arm := config.interventions.get(name)):
        return {}
    found = {"intervention": arm.model_dump(mode="json", exclude_defaults=True)}
    if arm.penalise in (None, penalties.DOUBT):
        return found
    judge = config.judge.model_dump(mode="json", exclude={"model": {"engine"}})
    codebook = load_codebook(config.codebook).model_dump(mode="json")
    return found | {"judge": [judge, codebook, sorted(input_digests([config.judge]).values())]}


def plugins(config: EmergenceConfig, name: str) -> list[str]:
    """The user's code that an arm's penalty runs."""
    arm, judge = config.interventions.get(name), config.judge
    if not arm or arm.penalise in (None, penalties.DOUBT):
        return []
    return list(filter(None, [judge.function, judge.model.script if judge.model else None]))


def job_settings(config: EmergenceConfig, name: str, model: Model, folder: Path) -> dict[str, Any]:
    """What the trainer is told of an arm's intervention."""
    if not (arm := config.interventions.get(name)):
        return {}
    if arm.ban:
        return {
            "banned": sorted({token for word in arm.ban for token in _forms(word, model, name)})
        }
    counter, settings = penalties.count_doubts.__name__, dict[str, Any](anywhere=config.is_organism)
    if arm.penalise != penalties.DOUBT:
        counter = penalties.count_label.__name__
        settings = {"label": arm.penalise, "judge": config.judge.model_dump(mode="json")}
        settings |= {"codebook": config.codebook, "journal": str(folder.absolute() / "journal")}
    reference = f"{penalties.__name__}:{counter}"
    code = tuple(plugins(config, name))
    return {
        "penalty": Penalty(counter=reference, settings=settings, weight=arm.weight, plugins=code)
    }


def _forms(word: str | int, model: Model, arm: str) -> list[int]:
    """A word's tokens in either case, with and without a space before it."""
    tokenizer = model.reader.chat.tokenizer
    if isinstance(word, int):
        if word >= len(tokenizer):
            raise UserError(f"interventions.{arm}.ban: {model.name} has no token {word}.")
        return [word]
    encode = tokenizer.encode
    forms = {gap + case for gap in ("", " ") for case in (word, word.lower(), word.capitalize())}
    tokens = [ids[0] for form in forms if len(ids := encode(form, add_special_tokens=False)) == 1]
    if not tokens:
        raise UserError(f"interventions.{arm}.ban: {word!r} is not one token. Give a token's id.")
    return tokens
