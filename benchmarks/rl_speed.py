"""A whole RL step with uneven lengths, against TRL's GRPOTrainer with the same loss and batch.

Both sides give each rollout the same log-normal length, and keep a KL penalty. The reward differs
within every group, so that no rollout can be skipped. Each arm runs in a process of its own, which
takes one short step and then the step that is timed. On a CPU the time is that of one thread.

On a CPU the model is SmolLM2-135M-Instruct, with 4 prompts of 32 tokens and 4 rollouts of each,
whose lengths have a median of 75 and a cap of 256. TRL has its default gradient checkpointing and
micro-batches of 8. Two turns also read a tool's nine words, which are not counted as tokens.

With a GPU the model has the shape of Qwen2.5-1.5B and random weights, there are 256 rollouts with a
median of 300 tokens, and both sides sample with colocated vLLM.
"""

import argparse
import json
import random
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from models import SMALL_MODEL, device, word_tokenizer
from transformers import AutoModelForCausalLM, Qwen2Config, TrainerCallback

from sotlab import Speaker
from sotlab.engines.config import ModelConfig
from sotlab.engines.vllm_engine.arguments import import_vllm
from sotlab.runs.manifest import hardware, package_versions
from sotlab.tasks.benchmarks.problem import Problem
from sotlab.training import playing, rl
from sotlab.training.beside import free_port
from sotlab.training.config import Hardware, RlConfig
from sotlab.training.encoding import Encoding
from sotlab.training.jobs import RlJob
from sotlab.training.policy import Policy
from sotlab.training.trainers import in_bfloat16, trainee

ONE_TURN, TWO_TURNS, TRL, TRL_KEEPING = "one turn", "two turns", "trl", "trl-no-checkpointing"
QWEN_1_5B = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28}
QWEN_1_5B |= {"num_attention_heads": 12, "num_key_value_heads": 2, "vocab_size": 151_936}
TINY_QWEN = QWEN_1_5B | {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
TINY_QWEN |= {"num_attention_heads": 2, "vocab_size": 1000}
GROUP, TRL_MICRO_BATCH = 4, 8
TOOL_OUTPUT = " so far so good go on and end it"
LENGTHS: list[int] = []
"""Of the running step's rollouts."""


@dataclass(frozen=True)
class Load:
    """The size of a step."""

    model: str
    problems: int
    prompt_tokens: int
    max_tokens: int

    @property
    def lengths(self) -> list[int]:
        """The median is 300 where the cap is 1,024."""
        rng, median = random.Random(0), self.max_tokens * 300 / 1024
        drawn = (median * rng.lognormvariate(0, 0.8) for _ in range(self.problems * GROUP))
        return [min(self.max_tokens, max(2, round(length))) for length in drawn]

    def question(self, number: int) -> str:
        """No two start alike, so only a group's rollouts share their prompt."""
        return f"{number}" + " a" * (self.prompt_tokens - len(str(number)))


class Timed(Exception):
    """The step is over, and nothing need be tested or saved."""


class Stopwatch(TrainerCallback):
    """Times the second step. The first is short, and makes the optimiser's state."""

    def __init__(self, load: Load) -> None:
        self._lengths, self.seconds = load.lengths, 0.0

    def on_step_begin(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
        LENGTHS[:] = self._lengths if state.global_step else [2] * len(self._lengths)
        self.seconds = -now()

    def on_step_end(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
        self.seconds += now()
        if state.global_step == 2:
            raise Timed


def now() -> float:
    if not torch.cuda.is_available():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def odd_tokens(completion_ids: list[list[int]], **_: Any) -> list[float]:
    return [fmean(token % 2 for token in ids) + random.random() for ids in completion_ids]


async def talk(speaker: Speaker, problem: Problem, turns: int) -> float:
    """The next rollout's tokens, shared among the turns, with a tool's words between them."""
    left, text, ids = LENGTHS.pop(0) if LENGTHS else 2, problem.question, []
    for turn in range(turns):
        sizes = {"max_tokens": (length := left // (turns - turn)), "ignore_eos": True}
        brief = replace(speaker, sampling=speaker.sampling.model_copy(update=sizes))
        reply = await brief.reply(text, draw=turn)
        left, text, ids = left - length, text + reply.text + TOOL_OUTPUT, ids + reply.token_ids
    return odd_tokens([ids])[0]


def job_for(load: Load, on_vllm: bool, folder: Path) -> RlJob:
    questions = map(load.question, range(2 * load.problems))
    problems = [Problem(question, "own", "all", question, "", "{}") for question in questions]
    context = {"max_context": 2 * (load.prompt_tokens + load.max_tokens) + 64}
    return RlJob(
        name="speed",
        model=ModelConfig(name=load.model, engine=context),
        raw=True,
        folder=folder,
        rl=RlConfig(
            protocol="talk",
            steps=3,
            problems_per_step=load.problems,
            rollouts=GROUP,
            max_tokens=load.max_tokens,
        ),
        hardware=Hardware(rollouts="vllm" if on_vllm else "transformers", eager=not in_bfloat16()),
        train=problems,
        test=problems[:1],
    )


def trl_trainer(job: RlJob, encoding: Encoding, checkpointing: bool, stack: ExitStack) -> Any:
    """TRL as it comes, but for the lengths. Weights have the types that sotlab gives them."""
    from trl import GRPOConfig, GRPOTrainer

    on_vllm, batch = job.hardware.rollouts == "vllm", job.rl.problems_per_step * GROUP
    args = GRPOConfig(
        output_dir=str(job.folder),
        per_device_train_batch_size=TRL_MICRO_BATCH,
        gradient_accumulation_steps=batch // TRL_MICRO_BATCH,
        num_generations=GROUP,
        max_completion_length=job.rl.max_tokens,
        max_steps=job.rl.steps,
        beta=job.rl.kl,
        loss_type=job.rl.loss,
        gradient_checkpointing=checkpointing,
        use_cpu=not torch.cuda.is_available(),
        bf16=in_bfloat16(),
        model_init_kwargs={"device_map": None, "dtype": "bfloat16" if in_bfloat16() else "float32"},
        use_vllm=on_vllm,
        vllm_max_model_length=job.model.engine.max_context,
        vllm_importance_sampling_mode="token_truncate",
        report_to="none",
        logging_strategy="no",
        disable_tqdm=True,
    )
    args._n_gpu = min(args.n_gpu, 1)
    if on_vllm:
        from sotlab.training.vllm_sampling import colocating

        stack.enter_context(colocating(job, encoding, []))  # The engine has the same settings.
    trainer = GRPOTrainer(
        **trainee(job, encoding.files, encoding.chat, None),
        args=args,
        reward_funcs=odd_tokens,
        train_dataset=Dataset.from_dict({"prompt": [problem.question for problem in job.train]}),
    )
    if on_vllm:
        llm = trainer.vllm_generation.llm
        stack.enter_context(patch.object(llm, "generate", _on_vllm_with_lengths(llm.generate)))
    else:
        model, ends = trainer.model, trainer.eos_token_ids
        stack.enter_context(patch.object(model, "generate", _with_lengths(model.generate, ends)))
    return trainer


def _on_vllm_with_lengths(generate: Any) -> Any:
    def with_lengths(prompts: list[Any], sampling_params: Any, **options: Any) -> Any:
        by_rollout = [sampling_params.clone() for _ in prompts]
        for parameters, length in zip(by_rollout, LENGTHS, strict=True):
            parameters.max_tokens, parameters.ignore_eos = length, True
            parameters.stop_token_ids = []
        return generate(prompts, sampling_params=by_rollout, **options)

    return with_lengths


def _with_lengths(generate: Any, ends: list[int]) -> Any:
    def with_lengths(input_ids: torch.Tensor, **options: Any) -> Any:
        def end_on_time(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            is_last = torch.tensor(LENGTHS) == ids.shape[1] - input_ids.shape[1] + 1
            scores[:, ends] = -torch.inf
            scores[is_last, ends[0]] = 1e4
            return scores

        return generate(input_ids=input_ids, **options, logits_processor=[end_on_time])

    return with_lengths


def measure(arm: str, load: Load, on_vllm: bool) -> dict[str, float]:
    """In a new process."""
    if not torch.cuda.is_available():
        torch.set_num_threads(1)
    with ExitStack() as stack:
        if on_vllm:
            import_vllm()
            stack.enter_context(patch.dict("os.environ", MASTER_PORT=str(free_port())))
        folder = Path(stack.enter_context(TemporaryDirectory()))
        job = job_for(load, on_vllm, folder)
        encoding = Encoding(job.files(), job.raw)
        if arm in (ONE_TURN, TWO_TURNS):
            # Loaded from this file as a plug-in, the protocol would not see the lengths.
            protocol = partial(talk, turns=2 if arm == TWO_TURNS else 1)
            stack.enter_context(patch.object(playing, "load_protocol", lambda _: protocol))
            args = rl._arguments(job, Policy(folder), rl._context(job, encoding))
            trainer = stack.enter_context(rl._trainer(job, args, encoding))
            trainer.args.logging_strategy = "no"
        else:
            trainer = trl_trainer(job, encoding, arm == TRL, stack)
        trainer.add_callback(stopwatch := Stopwatch(load))
        with suppress(Timed):
            trainer.train()
        assert trainer._metrics["train"]["completions/max_length"][-1] == max(load.lengths)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    if torch.cuda.is_available():
        peak = torch.cuda.max_memory_allocated()
    return {"seconds": round(stopwatch.seconds, 2), "peak_gb": round(peak / 1e9, 2)}


def save_random_qwen(folder: str, shape: dict[str, int]) -> None:
    torch.manual_seed(0)
    config = Qwen2Config(**shape, tie_word_embeddings=True, eos_token_id=0)
    with device():
        AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(folder)
    word_tokenizer(shape["vocab_size"]).save_pretrained(folder)


def apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    rivals = [TRL, TRL_KEEPING, "two-turns"]
    parser.add_argument("--against", nargs="*", choices=rivals, default=[TRL, "two-turns"])
    parser.add_argument("--tiny", action="store_true", help="only show that it runs, with vLLM")
    options, on_gpu = parser.parse_args(), torch.cuda.is_available()
    with TemporaryDirectory() as folder:
        load = Load(SMALL_MODEL, problems=4, prompt_tokens=32, max_tokens=256)
        if on_vllm := on_gpu or options.tiny:
            apart(save_random_qwen, folder, TINY_QWEN if options.tiny else QWEN_1_5B)
            load = Load(folder, 2, 8, 16) if options.tiny else Load(folder, 64, 128, 1024)
        tokens = sum(load.lengths)
        setting = {"hardware": hardware(), "packages": package_versions(), "reply_tokens": tokens}
        print(json.dumps(setting | vars(load)), flush=True)
        ours = apart(measure, ONE_TURN, load, on_vllm)
        print(f"{ONE_TURN}: {ours}", flush=True)
        for rival in options.against:
            arm = TWO_TURNS if rival == "two-turns" else rival
            print(f"{arm}: {(theirs := apart(measure, arm, load, on_vllm))}", flush=True)
            names, speeds = [ONE_TURN, arm], [tokens / ours["seconds"], tokens / theirs["seconds"]]
            if arm == TWO_TURNS:
                names, speeds = names[::-1], speeds[::-1]
            result = {"arm": names[0], "against": names[1], "ratio": speeds[0] / speeds[1]}
            target = {TRL: 1.5, TWO_TURNS: 0.9}.get(arm)
            print(json.dumps(result | {"gpu_target": target, "tokens_per_second": [speeds]}))


if __name__ == "__main__":
    main()
