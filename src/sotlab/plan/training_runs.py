"""The runs of one call of `Plan.train`: the key and the job of each, and its stored results."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from sotlab.engines.config import ModelConfig
from sotlab.engines.identity import model_options
from sotlab.engines.model import Model, awaits_server, note_training
from sotlab.engines.steering import Steering
from sotlab.errors import UserError
from sotlab.judging.config import JudgeConfig
from sotlab.plan.gates import GateConfig
from sotlab.plan.interventions import SteeringConfig
from sotlab.plan.partners import PartnerSpeaker
from sotlab.plan.policies import LOADED, code_digests, current_edition, trained_policy
from sotlab.plan.tables import Items
from sotlab.plan.training_arms import Intervention, RlProbeConfig, TrainingArm
from sotlab.runs.artefacts import Artefact
from sotlab.runs.atomic import write_text
from sotlab.runs.hashing import derive_seed, digest
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training.config import EvaluationConfig, Hardware, Retention, RlConfig, SftConfig
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob, SftJob, Tracker, plugins_of
from sotlab.training.launch import run_job
from sotlab.training.policy import Policy
from sotlab.training.stored_organism import ORGANISM

_PRIMING_RECORD = "priming.json"


@dataclass(frozen=True)
class TrainingRun:
    """One model, trained in one arm with one seed."""

    model: str
    arm: str
    seed: int
    name: str

    @property
    def columns(self) -> dict[str, Any]:
        """What names it in a table. `model` is the trained model, and `base` the one before."""
        return {"model": self.name, "base": self.model, "arm": self.arm, "seed": self.seed}


@dataclass(frozen=True)
class TrainingRuns:
    """Every model in every arm with every seed, on the same problems and settings.

    A policy is stored under one of two keys. If its problems and examples are known before any
    stage has run, the key is made of their names, and so its folder is known beforehand too.
    Otherwise the key is made of the contents of the weights, problems and examples.
    """

    bases: Mapping[str, Model]
    arms: Mapping[str, TrainingArm]
    seeds: int
    problems: Items
    held_out: Items
    rl: RlConfig
    partners: Mapping[str, PartnerSpeaker]
    probes: Mapping[str, RlProbeConfig]
    sft: SftConfig
    judge: JudgeConfig
    codebook: str
    evaluation: EvaluationConfig
    keep: Retention
    hardware: Hardware
    trackers: tuple[Tracker, ...]
    raw: bool
    study_seed: int
    home: Path
    is_awaited: bool
    """Whether a steering or a probe comes from a run that has yet to be built. Then no stage is
    run, and the keys need only serve for a dry run."""
    only_name: str = ""
    """The name of the run, where there is just one."""
    _artefacts: dict[TrainingRun, Artefact] = field(default_factory=dict)

    @cached_property
    def all(self) -> list[TrainingRun]:
        """Seed by seed, so that a command that is stopped early has trained every arm."""
        return [
            TrainingRun(model, arm, seed, self.only_name or f"{model}/{arm}/{seed}")
            for model, seed, arm in product(self.bases, range(self.seeds), self.arms)
        ]

    @property
    def primed(self) -> list[TrainingRun]:
        """Those that begin with supervised fine-tuning."""
        return [run for run in self.all if self.arms[run.arm].examples]

    @property
    def tested_steps(self) -> list[int]:
        return [*range(0, self.rl.steps, self.evaluation.every), self.rl.steps]

    @property
    def tests(self) -> int:
        """The number of held-out tests in all. A steered arm has two at each tested step."""
        per_step = sum(2 if self.arms[run.arm].steering else 1 for run in self.all)
        return per_step * len(self.tested_steps)

    @property
    def is_known_beforehand(self) -> bool:
        """Whether the policies' folders can be named before any stage has run."""
        sources = [
            source for arm in self.arms.values() for source in (arm.examples, arm.validation)
        ]
        has_named_problems = bool(self.problems.identity and self.held_out.identity)
        return has_named_problems and not any(map(callable, sources))

    @cached_property
    def train_problems(self) -> list[Problem]:
        return list(self.problems.load())

    @cached_property
    def test_problems(self) -> list[Problem]:
        return list(self.held_out.load())

    def intervention(self, arm: str) -> Intervention:
        return Intervention(arm, self.arms[arm], self.judge, self.codebook, self.probes)

    def policy(self, run: TrainingRun) -> Policy:
        """The run's folder, whether or not it has been trained."""
        return Policy(self._artefact(run).path)

    def checkpoint(self, run: TrainingRun, step: int) -> ModelConfig:
        """The run's model after so many steps of RL."""
        base = self.bases[run.model].config
        if step and self.rl.vectors:
            raise UserError(f"{run.name} learns vectors and no weights. Ask for its `steering`.")
        if step:
            folder = self.policy(run).checkpoint(step)
        elif run in self.primed:
            folder = self._primed_weights(run)
        else:
            return base
        return base.model_copy(update={"name": str(folder.absolute()), "revision": None})

    def learned_steering(self, run: TrainingRun, step: int) -> list[Steering]:
        """The vectors that the run had learnt by that step, at the tokens where it adds them."""
        assert self.rl.vectors
        gate = self.rl.vectors.model_dump(include={"tokens", "only_at"})
        file = self.policy(run).vectors(step)
        config = SteeringConfig(vector=file, layer="all", dose=1, unit="raw", **gate)
        return config.resolve(model=self.bases[run.model].config)

    def prime(self, run: TrainingRun) -> dict[str, Any]:
        """Fine-tune the run's model unless that is stored. Returns a row about the fine-tuning."""
        record = self._kept_priming_record(run) or self._primed_weights(run) / _PRIMING_RECORD
        folder = self._priming(run).path
        return run.columns | json.loads(record.read_bytes()) | {"folder": str(folder)}

    def train(self, run: TrainingRun) -> Policy:
        """The run's policy, which is trained first if it is missing or unfinished."""
        if self.is_known_beforehand:
            self._check_loaded(run)
        job = partial(self._rl_job, run)
        policy = trained_policy(self._artefact(run), run.name, self.rl, self.keep, job)
        note_training(self.bases[run.model])
        return policy

    def _kept_priming_record(self, run: TrainingRun) -> Path | None:
        """A finished policy keeps one, so its primed model may have been deleted."""
        # The policy's key may need a partner's server, which only a job of RL starts.
        if any(awaits_server(partner.model) for partner in self.partners.values()):
            return None
        policy = self.policy(run)
        record = policy.path / _PRIMING_RECORD
        return record if policy.complete_step >= self.rl.steps and record.exists() else None

    # Keys

    def _artefact(self, run: TrainingRun) -> Artefact:
        if run not in self._artefacts:
            if self.is_known_beforehand:
                inputs, problems = self._key_by_names(run), []
            else:
                inputs = self._key_by_contents(run)
                problems = self.train_problems + self.test_problems
            intervention = self.intervention(run.arm)
            inputs |= {"rl": self._rl_identity} | code_digests(self.rl, problems)
            if not self.is_awaited:
                inputs |= intervention.identity(self.bases[run.model].config)
            plugins = plugins_of(self.rl, problems) + intervention.plugins
            plugins += [plugin for partner in self.partners.values() for plugin in partner.plugins]
            self._artefacts[run] = current_edition(Artefact(self.home, "rl", inputs), plugins)
        return self._artefacts[run]

    @cached_property
    def _rl_identity(self) -> dict[str, Any]:
        """The settings of RL, with each partner as what decides its replies."""
        partners = {name: partner.identity() for name, partner in self.partners.items()}
        return self.rl.model_copy(update={"partners": partners}).identity

    @cached_property
    def _partners_weights(self) -> dict[str, Any]:
        weights = {name: partner.weights() for name, partner in self.partners.items()}
        return {"partners": weights} if weights else {}

    def _key_by_names(self, run: TrainingRun) -> dict[str, Any]:
        assert self.problems.identity and self.held_out.identity
        model, arm = self.bases[run.model].config, self.arms[run.arm]
        inputs: dict[str, Any] = {
            "model": [model.name, model.revision, model_options(model), self.raw],
            "problems": [self.problems.identity(), self.held_out.identity()],
            "seed": self.study_seed,
        }
        # What is at its default is left out, so that stored policies keep their names.
        if run.seed:
            inputs["training seed"] = run.seed
        if self.evaluation != EvaluationConfig():
            inputs["evaluation"] = self.evaluation.model_dump(exclude_none=True)
        if arm.shuffled:
            inputs["shuffled"] = True
        if arm.examples:
            inputs["primed"] = self._priming_inputs(run)
        return inputs

    def _key_by_contents(self, run: TrainingRun) -> dict[str, Any]:
        inputs = {
            **self._origin(run),
            # By its priming's inputs and not its weights, so those may be deleted later.
            "primed": self._priming(run).path.name if run in self.primed else None,
            "evaluation": self.evaluation.model_dump(exclude_none=True),
            "problems": self._problems_digest,
            **self._partners_weights,
        }
        # In stored keys, the arm's name alone says whether its rewards were shuffled.
        if (shuffled := self.arms[run.arm].shuffled) != (run.arm == "shuffled"):
            inputs["shuffled"] = shuffled
        return inputs

    def _origin(self, run: TrainingRun) -> dict[str, Any]:
        """The weights that a run starts from, its arm and its seed."""
        base = self.bases[run.model]
        origin = {
            **model_options(base.config),
            "seed": [self.study_seed, run.seed],
            "arm": run.arm,
        }
        folder = Path(base.config.name)
        is_organism = folder.parent == self.home.absolute() and folder.name.startswith(ORGANISM)
        if is_organism and self.raw:
            # Its folder is named for its recipe, which holds on any machine. Its weights do not.
            return origin | {"weights": folder.name}
        origin["weights"] = base.files.fingerprint
        return origin | {"raw": True} if self.raw else origin

    @cached_property
    def _problems_digest(self) -> str:
        parts = {"train": self.train_problems, "test": self.test_problems}
        return digest({name: list(map(asdict, problems)) for name, problems in parts.items()})

    def _check_loaded(self, run: TrainingRun) -> None:
        """A key of names is made before any download, so what was loaded is held to the folder."""
        weights = self.bases[run.model].files.fingerprint
        loaded = {"weights": weights, **code_digests(self.rl, self.train_problems)}
        loaded |= self._partners_weights
        record = self.policy(run).path / LOADED
        if record.exists() and json.loads(record.read_bytes()) != loaded:
            raise UserError(
                f"{record.parent} was trained from other weights, or with another grader or "
                "partner. Delete it, or set `checkpoints` to another folder."
            )
        write_text(record, json.dumps(loaded))

    def _priming(self, run: TrainingRun) -> Artefact:
        return Artefact(self.home, "primed", self._origin(run) | self._priming_inputs(run))

    def _priming_inputs(self, run: TrainingRun) -> dict[str, Any]:
        examples = self.arms[run.arm].examples_for(run.model)
        return {"sft": self.sft.model_dump(mode="json"), "examples": digest(examples)}

    # Jobs

    def _primed_weights(self, run: TrainingRun) -> Path:
        """The folder of the fine-tuned model, which is trained if it is not stored."""
        return self._priming(run).ensure(lambda folder: run_job(self._sft_job(run, folder)))

    def _sft_job(self, run: TrainingRun, folder: Path) -> SftJob:
        base = self.bases[run.model]
        train, validation = self.arms[run.arm].examples_for(run.model)
        if not train:
            raise UserError(f"{run.name} has no examples to be fine-tuned on.")
        encoding = Encoding(base.files, self.raw)
        for question, reply in train + validation:
            prompt = encoding.prompt(question)
            if (tokens := len(prompt.ids) + len(encoding.reply(prompt, reply))) > self.sft.context:
                raise UserError(
                    f"{run.name}: the example for {question!r:.60} has {tokens:,} tokens, and "
                    f"the context of its fine-tuning is {self.sft.context:,}."
                )
        common = self._job_fields(run, base.config, folder)
        return SftJob(**common, sft=self.sft, train=train, validation=validation)

    def _rl_job(self, run: TrainingRun) -> RlJob:
        folder = self.policy(run).path.absolute()
        start = self.checkpoint(run, 0)
        if run in self.primed:
            write_text(folder / _PRIMING_RECORD, Path(start.name, _PRIMING_RECORD).read_text())
        base, common = self.bases[run.model], self._job_fields(run, start, folder)
        return RlJob(
            **common,
            **self.intervention(run.arm).job_settings(base, folder, self.raw, common["seed"]),
            rl=self._rl_for(base),
            partners={name: partner.for_job() for name, partner in self.partners.items()},
            evaluation=self.evaluation,
            keep=self.keep,
            shuffled=self.arms[run.arm].shuffled,
            train=self.train_problems,
            test=self.test_problems,
        )

    def _rl_for(self, model: Model) -> RlConfig:
        """The settings as a trainer takes them: with token ids for words, and partners by name."""
        vectors = self.rl.vectors
        if vectors and isinstance(vectors.only_at, tuple):
            gate = GateConfig(tokens=vectors.tokens, only_at=vectors.only_at).for_model(model)
            vectors = vectors.model_copy(update={"only_at": gate.only_at})
        partners = dict.fromkeys(self.partners)
        return self.rl.model_copy(update={"vectors": vectors, "partners": partners})

    def _job_fields(self, run: TrainingRun, model: ModelConfig, folder: Path) -> dict[str, Any]:
        """What jobs of SFT and of RL have in common."""
        return {
            "name": run.name,
            "model": model,
            "commit": self.bases[run.model].files.fingerprint,
            "raw": self.raw,
            "seed": derive_seed("trial", self.study_seed, run.seed),
            "folder": folder.absolute(),
            "hardware": self.hardware,
            "trackers": self.trackers,
        }
