"""One problem put to the model in one arm. All arms of a problem share their random numbers."""

from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from sotlab.engines.calls import user_turn
from sotlab.engines.config import Sampling
from sotlab.engines.model import Model
from sotlab.engines.speaker import Speaker
from sotlab.engines.steering import Steering
from sotlab.runs.folder import Run
from sotlab.studies.answering import graded, reply_row
from sotlab.studies.features.direction import Direction
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.tasks.benchmarks.problem import Problem


@dataclass(frozen=True)
class Asker:
    config: SteeringStudyConfig
    run: Run
    model: Model

    async def ask(
        self,
        problem: Problem,
        arm: str,
        steering: Steering | None = None,
        *,
        sample: int = 0,
        prompted: bool = False,
        prefill: str = "",
        sampling: Sampling | None = None,
    ) -> dict[str, Any]:
        config, prompt = self.config, problem.question
        if prompted:
            prompt = (
                files(__package__).joinpath("wait.txt").read_text().strip().format(question=prompt)
            )
        sampling = sampling or config.sampling
        speaker = Speaker(self.model, self.run.journal, sampling, steering, config.seed)
        reply = await reply_row(speaker, user_turn(prompt), (problem.id, sample), prefill, True)
        keys = {"problem": problem.id, "arm": arm, "model": arm, "sample": sample}
        asked = {"question": problem.question, "prompt": prompt, "prefill": prefill}
        return graded(keys | asked | reply, problem.grade)

    async def add(self, problem: Problem, arm: str, direction: Direction, raw: float) -> Any:
        tokens = self.config.steering.tokens
        steering = Steering(direction.layer, direction.vector, raw, tokens=tokens)
        return await self.ask(problem, arm, steering) | direction.dose(raw, "raw").columns
