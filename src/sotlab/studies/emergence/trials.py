"""Each model, arm and seed: where it starts, and the stored results of its SFT and RL."""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from sotlab.engines.config import ModelConfig
from sotlab.engines.identity import model_options
from sotlab.errors import UserError
from sotlab.plan.plan import Plan
from sotlab.plan.policies import check_heeded, code_digests, current_edition
from sotlab.plan.problems import Organism
from sotlab.runs.artefacts import Artefact
from sotlab.runs.hashing import derive_seed, digest
from sotlab.studies.emergence import interventions, problems
from sotlab.studies.emergence.config import ORGANISM, EmergenceConfig
from sotlab.studies.emergence.pairs import KEPT
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training import forms
from sotlab.training.config import SftConfig
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob, SftJob, plugins_of
from sotlab.training.launch import run_job

Example = tuple[str, str]
_MOST_VALIDATION = 1 / 6


@dataclass(frozen=True)
class Trial:
    model: str
    arm: str
    seed: int

    @property
    def name(self) -> str:
        return f"{self.model}/{self.arm}/{self.seed}"

    @property
    def keys(self) -> dict[str, Any]:
        """In a table, `model` names the whole trial, as it names a speaker in other studies."""
        return {"model": self.name, "base": self.model, "arm": self.arm, "seed": self.seed}


class Trials:
    """Every training run of the study, with its job and the place of its results."""

    def __init__(self, config: EmergenceConfig, plan: Plan) -> None:
        self.config, self.plan = config, plan
        plan.checks.append(partial(check_heeded, config.rl, config.checkpoints))
        self.organism = Organism(config.organism, config.seed, config.checkpoints, tagged=True)
        models = config.models
        if config.is_organism:
            models = {ORGANISM: ModelConfig(name=str(self.organism.artefact.path.absolute()))}
        self.bases = {name: plan.model(model) for name, model in models.items()}
        # Seed by seed, so that a run that is stopped early has every arm.
        self.all = [
            Trial(model, arm, seed)
            for model, seed, arm in product(models, range(config.seeds), config.all_arms)
        ]
        self.primed = [trial for trial in self.all if trial.arm in config.primed_arms]
        self._policies: dict[Trial, Artefact] = {}
        self._examples: dict[str, dict[str, list[Example]]] = {}

    def priming(self, trial: Trial) -> Artefact:
        inputs = {
            **self._origin(trial),
            "arm": trial.arm,
            "sft": self._sft.model_dump(mode="json"),
            "examples": digest(self._split_examples(trial)),
        }
        return Artefact(self.config.checkpoints, "primed", inputs)

    def primed_weights(self, trial: Trial) -> Path:
        """They are trained if they are not stored."""
        return self.priming(trial).ensure(lambda folder: run_job(self.priming_job(trial, folder)))

    def priming_job(self, trial: Trial, folder: Path) -> SftJob:
        train, validation = self._split_examples(trial)
        common = self._job(trial, self.bases[trial.model].config, folder)
        return SftJob(**common, sft=self._sft, train=train, validation=validation)

    def policy(self, trial: Trial) -> Artefact:
        if trial not in self._policies:
            plugins = plugins_of(self.config.rl, self.problems["train"] + self.problems["test"])
            plugins += interventions.plugins(self.config, trial.arm)
            self._policies[trial] = current_edition(self._first_edition(trial), plugins)
        return self._policies[trial]

    def _first_edition(self, trial: Trial) -> Artefact:
        """Named by its priming's inputs and not its weights, so those may be deleted later."""
        inputs = {
            **self._origin(trial),
            "arm": trial.arm,
            "primed": self.priming(trial).path.name if trial in self.primed else None,
            "rl": self.config.rl.identity,
            "evaluation": self.config.evaluation.model_dump(exclude_none=True),
            "problems": self._problems_digest,
            **code_digests(self.config.rl, self.problems["train"] + self.problems["test"]),
            **interventions.identity(self.config, trial.arm),
        }
        return Artefact(self.config.checkpoints, "rl", inputs)

    def policy_job(self, trial: Trial) -> RlJob:
        config, folder = self.config, self.policy(trial).path
        return RlJob(
            **self._job(trial, self.start(trial), folder),
            rl=config.rl,
            evaluation=config.evaluation,
            keep=config.keep,
            shuffled=trial.arm == "shuffled",
            **interventions.job_settings(config, trial.arm, self.bases[trial.model], folder),
            train=self.problems["train"],
            test=self.problems["test"],
        )

    def start(self, trial: Trial) -> ModelConfig:
        """The model at step 0 of RL."""
        if trial not in self.primed:
            return self.bases[trial.model].config
        return self.stored(trial, self.priming(trial).path)

    def stored(self, trial: Trial, folder: Path) -> ModelConfig:
        changes = {"name": str(folder.absolute()), "revision": None}
        return self.bases[trial.model].config.model_copy(update=changes)

    @cached_property
    def problems(self) -> dict[str, list[Problem]]:
        return {
            part: [problems.instructed(own, self.config) for own in problems.read(self.plan, part)]
            for part in ("train", "test")
        }

    def examples(self, model: str) -> dict[str, list[Example]]:
        """By arm, for the same problems: those that were kept, and fit the context in every arm."""
        if model not in self._examples:
            self._examples[model] = self._choose_examples(model)
        return self._examples[model]

    def _choose_examples(self, model: str) -> dict[str, list[Example]]:
        priming, pairs = self.config.priming, self.plan.read("pairs")
        encoding = Encoding(self.bases[model].files, self.config.is_organism)
        chosen: list[dict[str, Example]] = []
        for row in pairs[pairs["outcome"] == KEPT].to_dict("records"):
            texts = {
                form: row[form] for form in ("dialogue", "monologue", "matched") if form in row
            }
            texts["format"] = forms.format_only(row["monologue"])
            if model in priming.merge_turns:
                texts["dialogue"] = forms.merged_turns(row["dialogue"])
            prompt = encoding.prompt(row["question"])
            longest = max(len(encoding.reply(prompt, text)) for text in texts.values())
            if len(prompt.ids) + longest <= priming.context:
                chosen.append({arm: (row["question"], text) for arm, text in texts.items()})
        if not chosen:
            counts = pairs["outcome"].value_counts().items()
            raise UserError(
                f"No priming example is usable ({'; '.join(f'{n} {why}' for why, n in counts)}). "
                "Any that were kept exceed priming.context. See tables/pairs.parquet."
            )
        chosen = chosen[: priming.examples + priming.validation]
        return {arm: [own[arm] for own in chosen] for arm in self.config.primed_arms}

    def _split_examples(self, trial: Trial) -> tuple[list[Example], list[Example]]:
        found, priming = self.examples(trial.model)[trial.arm], self.config.priming
        spare = max(len(found) - priming.examples, int(len(found) * _MOST_VALIDATION))
        end = len(found) - min(priming.validation, spare)
        return found[:end], found[end:]

    @cached_property
    def _sft(self) -> SftConfig:
        return SftConfig(**self.config.priming.model_dump(include=set(SftConfig.model_fields)))

    @cached_property
    def _problems_digest(self) -> str:
        return digest({part: list(map(asdict, own)) for part, own in self.problems.items()})

    def _origin(self, trial: Trial) -> dict[str, Any]:
        base = self.bases[trial.model]
        weights = (
            self.organism.artefact.path.name if self.config.is_organism else base.files.fingerprint
        )
        seeds = [self.config.seed, trial.seed]
        return {"weights": weights, **model_options(base.config), "seed": seeds}

    def _job(self, trial: Trial, model: ModelConfig, folder: Path) -> dict[str, Any]:
        return {
            "name": trial.name,
            "model": model,
            "commit": self.bases[trial.model].files.fingerprint,
            "raw": self.config.is_organism,
            "seed": derive_seed("trial", self.config.seed, trial.seed),
            "folder": folder.absolute(),
            "hardware": self.config.hardware,
            "trackers": self.config.trackers,
        }
