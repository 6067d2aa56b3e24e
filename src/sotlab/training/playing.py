"""Playing a protocol's episodes, with the policy in training as its speaker."""

import asyncio
import json
import math
import os
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from accelerate import PartialState
from accelerate.utils import gather_object

from sotlab.engines.calls import Reply, Request
from sotlab.engines.config import Sampling
from sotlab.engines.interventions.intervention import listed
from sotlab.engines.model import Model, engine_kind, started_engine
from sotlab.engines.speaker import EPISODE, Episode, Speaker
from sotlab.engines.steering import Probe, Steering
from sotlab.errors import CallFailed, EngineError, UserError, is_out_of_memory
from sotlab.runs.concurrency import on_lasting_loop, together
from sotlab.runs.hashing import derive_seed, digest
from sotlab.runs.journal import Journal
from sotlab.runs.plugins import load_function
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.text.secrets import redact
from sotlab.training.beside import visible_gpus
from sotlab.training.encoding import Encoding
from sotlab.training.episodes import POLICY, Played, Turn, full_text
from sotlab.training.jobs import Partner, RlJob
from sotlab.training.policy import Record
from sotlab.training.protocols import load_protocol
from sotlab.training.rollout_server import environment_apart
from sotlab.training.sampling import Sampler

_SHAPE_THE_DRAW = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
_SOTLAB = str(Path(__file__).parents[1])


@dataclass(frozen=True)
class _Running:
    """The episode to which a task's calls belong."""

    played: Played
    is_rollout: bool
    """Its turns will be trained on, which those of a held-out test are not."""
    calls: dict[str, "asyncio.Task[Record]"] = field(default_factory=dict)


_RUNNING: ContextVar[_Running] = ContextVar("running episode")


class Player:
    """Plays one job's episodes. Every process must call `rollouts` or `tests` together."""

    def __init__(self, job: RlJob, encoding: Encoding, sampler: Sampler) -> None:
        self._job, self._encoding, self._sampler = job, encoding, sampler
        self._protocol = load_protocol(job.rl) or self._answer_once
        self._sampling = Sampling(temperature=job.rl.temperature, max_tokens=job.rl.max_tokens)
        self._model = _PolicyModel(job, encoding, sampler)
        self._probes = [Probe.from_fields(reward.probe) for reward in job.probes.values()]
        # Only the main process talks to a rollout server, so it plays for all.
        self._is_shared = job.hardware.rollouts == "server"
        self._partners: dict[str, Speaker] = {}
        if PartialState().is_main_process or not self._is_shared:
            for name, partner in job.partners.items():
                self._partners[name] = self._seat(name, partner)

    def rollouts(
        self, problems: Mapping[int, Problem], step: int, steering: Sequence[Steering]
    ) -> list[Played]:
        """This process's episodes of a step. Problems are keyed by their place in the step."""
        return self._play(problems, step, self._sampling, steering, is_rollout=True)

    def tests(
        self, problems: Mapping[int, Problem], step: int, steering: Sequence[Steering]
    ) -> list[Played]:
        """The same for a held-out test, which has its own sampling and is free of any ban."""
        sampling = Sampling(
            temperature=self._job.evaluation.temperature,
            max_tokens=self._job.rl.max_tokens,
            thinking_budget=self._job.evaluation.thinking_budget,
        )
        return self._play(problems, step, sampling, steering, is_rollout=False)

    def close(self) -> None:
        closing = [speaker.model.close() for speaker in self._partners.values()]
        on_lasting_loop(together([*closing, self._sampler.close()]))

    def _play(
        self,
        problems: Mapping[int, Problem],
        step: int,
        sampling: Sampling,
        steering: Sequence[Steering],
        is_rollout: bool,
    ) -> list[Played]:
        journal = _Seat(self._job.folder / "journal", POLICY)
        # The share of steered tokens is a metric, so no call warns that it steered none.
        speaker = Speaker(
            self._model,
            journal,
            sampling,
            steering,
            probes=self._probes,
            _warns_of_shut_gates=False,
        )
        here = dict(problems)
        if self._is_shared:
            everyone = dict(gather_object(list(here.items())))
            here = everyone if PartialState().is_main_process else {}
        purpose = "rollouts" if is_rollout else "held out"
        # An episode's draws follow from the seed alone, so a resumed run makes the same ones.
        episodes = [
            self._episode(
                speaker, problem, derive_seed(purpose, self._job.seed, step, place), is_rollout
            )
            for place, problem in here.items()
        ]
        played = dict(
            zip(here, self._sampler.run(together(episodes), step, is_rollout), strict=True)
        )
        if self._is_shared:
            played = dict(gather_object(list(played.items())))
        return [played[place] for place in problems]

    async def _episode(
        self, speaker: Speaker, problem: Problem, seed: int, is_rollout: bool
    ) -> Played:
        played = Played(problem)
        # Both are set for this task, and for those that it starts.
        _RUNNING.set(running := _Running(played, is_rollout))
        EPISODE.set(Episode(seed))
        result = failure = None
        try:
            result = await self._protocol(speaker, problem, **self._partners)
        except Exception as error:
            failure = error
        finally:
            # A call that nobody waits for must not run on into the update.
            for call in running.calls.values():
                call.cancel()
            outcomes = await asyncio.gather(*running.calls.values(), return_exceptions=True)
        # A protocol that catches every error would otherwise score a dead server as bad play.
        if fatal := _fatal([failure, *outcomes]):
            raise fatal
        if failure:
            played.turns, played.failure = [], _reason(failure)
        else:
            played.result = result if isinstance(result, Reply) else self._row(result)
        return played

    async def _answer_once(self, speaker: Speaker, problem: Problem) -> Reply:
        """The default protocol."""
        return await speaker.reply(self._encoding.asked(problem), draw=problem.id)

    def _row(self, result: Any) -> dict[str, Any]:
        """What the protocol returned, as plain JSON with a finite `reward`, or None for it."""
        row = dict(result) if isinstance(result, Mapping) else {"reward": result}
        row = json.loads(json.dumps(row, default=_as_json, skipkeys=True))
        reward = row.get("reward", "")
        if result is None or not isinstance(reward, float | int | None) or math.isinf(reward or 0):
            raise UserError(
                f"The protocol {self._job.rl.protocol} returned {result!r:.60}. Return a finite "
                "number, a row with `reward`, or a reply."
            )
        return row | {"reward": None if reward is None or math.isnan(reward) else float(reward)}

    def _seat(self, name: str, partner: Partner) -> Speaker:
        seater = load_function(partner.seater, "partner")
        journal = _Seat(self._job.folder / "journal", name)
        speaker: Speaker = seater(journal, self._sampling, **partner.settings)
        if engine_kind(speaker.model.config) == "vllm":
            # Its processes must neither join the trainer's group nor take another's GPU.
            environment = environment_apart()
            if torch.cuda.is_available():
                environment["CUDA_VISIBLE_DEVICES"] = visible_gpus([torch.cuda.current_device()])
            with patch.dict(os.environ, environment, clear=True):
                on_lasting_loop(started_engine(speaker.model))
        return speaker


class _Seat(Journal):
    """One speaker's journal, which writes its calls into their episode and nothing to disk.

    The weights change at every step, so no later step could replay a call.
    """

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__(folder)
        self._name = name

    async def once(
        self,
        call: Mapping[str, Any],
        make: Callable[[], Awaitable[Record]],
        unparsed: str | None = None,
    ) -> Record:
        running, key = _RUNNING.get(), digest(call)

        async def make_and_record() -> Record:
            reply = Reply(**(result := await make()))
            running.played.calls.append(
                {
                    "speaker": self._name,
                    "draw": call["draw"],
                    "prompt": call["prompt"],
                    "text": full_text(reply),
                    "tokens": reply.completion_tokens,
                    "finish_reason": reply.finish_reason,
                }
            )
            return result

        # The same draw gives the same reply, and is trained on once.
        if key not in running.calls:
            running.calls[key] = asyncio.create_task(make_and_record())
        return await asyncio.shield(running.calls[key])


class _PolicyModel(Model):
    """The weights in training, as a model that a speaker can call."""

    def __init__(self, job: RlJob, encoding: Encoding, sampler: Sampler) -> None:
        super().__init__(job.model)
        self.files = encoding.files
        self._chat, self._sampler = encoding.chat, sampler
        self._trained_sampling = Sampling(temperature=job.rl.temperature)

    @property
    def reader(self) -> NoReturn:
        raise UserError(
            "The protocol asks for the policy's `reader`, which would read the weights from before "
            "training. Use the policy's `probes` or `logprobs`, or a partner's reader."
        )

    async def identity(self) -> dict[str, Any]:
        """The same for every model and step, so that arms of one seed share their draws."""
        return {"weights": POLICY}

    async def generate(self, request: Request) -> Reply:
        running = _RUNNING.get()
        if running.is_rollout:
            self._check_trainable(request)
            request = replace(request, logprobs=True)
        reply = await self._sampler.generate(request)
        prompt, forced = self._chat.render(request, None), range(0)
        if reply.forced:
            budget, ids = request.sampling.thinking_budget or 0, reply.token_ids or []
            closing = self._chat.closing_ids(request, prompt, ids[:budget])
            forced = range(budget, budget + len(closing))
        if request.steering and request.intervention and request.intervention.goes_by_position:
            lengths = reply.prompt_tokens, reply.completion_tokens
            reply = replace(reply, steered_spans=request.intervention.spans_by_position(*lengths))
        steering, probes = listed(request.steering, Steering), listed(request.probes, Probe)
        running.played.turns.append(Turn(prompt, reply, steering, probes, forced))
        return reply

    def _check_trainable(self, request: Request) -> None:
        """The gradient is right only for tokens drawn from the distribution that is scored."""
        if request.schema is not None:
            raise UserError(
                "The protocol gives the policy a JSON schema, which changes how its tokens are "
                "drawn, so they cannot be trained on. Ask for the format in the prompt."
            )
        for name in _SHAPE_THE_DRAW:
            if getattr(request.sampling, name) != getattr(self._trained_sampling, name):
                raise UserError(
                    f"The protocol changes the policy's {name}, so its tokens cannot be trained "
                    "on. Rollouts are drawn at rl.temperature, from the whole vocabulary."
                )


def _fatal(outcomes: Iterable[Any]) -> Exception | None:
    """The first error among them that is no fault of one episode, and so must end the run."""
    for error in outcomes:
        if isinstance(error, ExceptionGroup) and (inner := _fatal(error.exceptions)):
            return inner
        if isinstance(error, UserError | EngineError):
            return error
        if isinstance(error, Exception) and is_out_of_memory(error):
            return error
    return None


def _as_json(value: Any) -> Any:
    """numpy's and torch's numbers as Python's, and anything else as its text."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return float(value) if hasattr(value, "__float__") else str(value)


def _reason(error: Exception) -> str:
    """Why an episode failed, with the line of the user's code if that raised the error."""
    if isinstance(error, CallFailed):
        return redact(str(error)) or "A call failed."
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in frames if not frame.filename.startswith(_SOTLAB)), frames[-1])
    return redact(f"{error!r:.200} at {frame.filename}, line {frame.lineno}.")
