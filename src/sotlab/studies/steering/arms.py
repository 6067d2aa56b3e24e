"""The arms of the test: the chosen direction at each dose, and every control."""

import random
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from sotlab import GateConfig, Problem, Speaker, Steering, Table
from sotlab.engines.interventions.gates import Gate
from sotlab.engines.thinking import limited
from sotlab.features.doses import Direction
from sotlab.features.gates import at_pauses, is_ungated, open_in_reply
from sotlab.features.names import CONVERSATIONAL, MEANS, OTHER
from sotlab.runs.hashing import derive_seed
from sotlab.studies.steering.search import RANDOM, UNSTEERED, Choice, arm_name
from sotlab.text.reasoning import CLOSE, OPEN

Row = dict[str, Any]
RESEEDED, INSTRUCTED = "unsteered, another seed", "prompted"
PROMPTED, FORCED = "prompted “Wait”", "forced “Wait”"
RANDOM_ABLATED, OTHERS_ABLATED = "random direction ablated", "other features ablated"
RANDOM_GATE = "random gate"
CONTROL_OF = {CONVERSATIONAL: "matched", OTHER: "matched", MEANS: "difference_of_means"}
"""Each kind of control direction, with the name by which `steering.controls` lists it."""
_UNGATED = Gate("generated")
_MOST_FORCED = 16  # Words in one reply, each of which takes a call.
_ARMS_OF_CONTROL = {"matched": 2, "ablation": 3, "vote": 0}


def budget_name(tokens: int) -> str:
    return f"thinking budget {tokens}"


def has_probe(gate: GateConfig) -> bool:
    """Whether a probe opens the gate."""
    return gate.when is not None and not gate.when.chance


@dataclass(frozen=True)
class Arm:
    """How an arm differs from the plain model."""

    kind: str = UNSTEERED
    """The kind of direction that it adds or ablates."""
    raw: float | None = None
    """Its dose, as a multiple of the chosen vector's length. An ablation has none."""
    gate: Gate = _UNGATED
    thinking_budget: int | None = None
    """A budget in place of the study's."""
    random_gate: str | None = None
    """The name of the gate whose probe it replaces by chance. The chosen gate's is empty."""


class Design:
    """The arms of the test, which follow from the choice, and how each of them answers."""

    def __init__(self, choice: Choice, beside: Table | None, random_gates: dict[str, Any]) -> None:
        """`random_gates` has the control of each gate that may have a probe, by its name."""
        self._random_gates = random_gates
        self.choice, self.config, self.search = choice, choice.config, choice.search
        self.ablated = f"{choice.kind} ablated"
        self._directions = [choice.plan.table("directions"), *([beside] if beside else [])]

    @cached_property
    def doses(self) -> dict[str, float]:
        """Each dose as a multiple of the vector, by its name, from the lowest."""
        settings, chosen = self.config.steering, self.choice.row["dose"]
        listed = [(dose, unit) for unit, doses in settings.doses.items() for dose in doses]
        listed += [(chosen * n, self.config.selection.unit) for n in (*settings.multiples, 1)]
        raw = {f"{dose:g} {unit}": self.choice.direction.raw(dose, unit) for dose, unit in listed}
        return dict(sorted(raw.items(), key=lambda pair: pair[1]))

    @cached_property
    def arms(self) -> dict[str, Arm]:
        """Every arm, by name."""
        settings, controls = self.config.steering, self.config.controls
        kind, gate = self.choice.kind, self.choice.gate
        arms = {UNSTEERED: Arm()}
        if settings.reseeded:
            arms[RESEEDED] = Arm()
        arms |= self._at_every_dose([kind, RANDOM, *self.config.beside], "", gate)
        for other, control in CONTROL_OF.items():
            if control in controls and other in self._pools:
                dose = self.choice.dose
                arms[arm_name(other, dose)] = Arm(other, self.doses[dose], gate)
        if "ablation" in controls:
            arms |= {self.ablated: Arm(kind, None, gate), RANDOM_ABLATED: Arm(RANDOM, None, gate)}
            if OTHER in self._pools:
                arms[OTHERS_ABLATED] = Arm(OTHER, None, gate)
        for name, other_gate in settings.other_gates.items():
            resolved = other_gate.for_model(self.search.model)
            arms |= self._at_every_dose([kind, RANDOM], name, resolved)
        for name in self._random_gates:
            if name or has_probe(self.choice.gate_config):  # The search may choose another gate.
                raw = self.doses[self.choice.dose]
                arms[self.random_gate_arm(name)] = Arm(kind, raw, random_gate=name)
        for budget in settings.thinking_budgets:
            under_budget = self._at_every_dose([kind, RANDOM], budget_name(budget), gate)
            under_budget[f"{UNSTEERED}, {budget_name(budget)}"] = Arm()
            for name, arm in under_budget.items():
                arms[name] = replace(arm, thinking_budget=budget)
        # These differ in what `answer` does with them.
        is_run = {
            PROMPTED: "prompted" in controls,
            FORCED: "forced" in controls,
            INSTRUCTED: bool(settings.instruction),
        }
        return arms | {name: Arm() for name, wanted in is_run.items() if wanted}

    def random_gate_arm(self, gate: str = "") -> str:
        """The name of the arm whose gate opens as often as that one, but at random."""
        condition = f"{gate}, {RANDOM_GATE}" if gate else RANDOM_GATE
        return arm_name(self.choice.kind, self.choice.dose, condition)

    @property
    def control_of_arm(self) -> dict[str, str]:
        """Each arm's control: the random direction at its dose and gate, or the plain model."""
        randoms = {arm: name for name, arm in self.arms.items() if arm.kind == RANDOM}
        controls = dict.fromkeys(self.arms, UNSTEERED)
        for name, arm in self.arms.items():
            if arm.kind != RANDOM:
                controls[name] = randoms.get(replace(arm, kind=RANDOM), UNSTEERED)
        del controls[UNSTEERED]
        return controls

    @property
    def most_arms(self) -> int:
        """An upper bound on the number of arms, for a dry run."""
        settings = self.config.steering
        doses = 1 + len(settings.multiples) + sum(map(len, settings.doses.values()))
        conditions = 1 + len(settings.other_gates) + len(settings.thinking_budgets)
        unsteered = 1 + len(settings.thinking_budgets)
        unsteered += sum([settings.reseeded, bool(settings.instruction)])
        controls = sum(_ARMS_OF_CONTROL.get(control, 1) for control in self.config.controls)
        controls += len(self._random_gates)
        return unsteered + doses * (2 * conditions + len(self.config.beside)) + controls

    @property
    def most_calls(self) -> int:
        """The same for one problem's calls. Each time that the word is forced takes one more."""
        if "forced" not in self.config.controls:
            return self.most_arms
        is_gated = any(gate.only_at for gate in self.config.gates)
        return self.most_arms + (_MOST_FORCED if is_gated else 0)

    def speakers(self) -> dict[str, Any]:
        """Each arm's speaker, for `Plan.generate`."""
        speakers = {}
        for name, arm in self.arms.items():
            plain = self.choice.plain
            if arm.thinking_budget:
                update = {"thinking_budget": arm.thinking_budget}
                plain = replace(plain, sampling=plain.sampling.model_copy(update=update))
            speakers[name] = self.choice.plan.steered(plain, partial(self.steering, name))
        return speakers

    def steering(self, name: str, problem: str) -> Steering | None:
        """How an arm is steered on a problem."""
        arm = self.arms[name]
        if arm.kind == UNSTEERED:
            return None
        if arm.random_gate is not None:
            (steering,) = self._random_gates[arm.random_gate].steering(problem)
            return steering
        direction = self._direction(arm.kind, problem)
        if arm.raw is None:
            return direction.steering(1, mode="ablate", gate=arm.gate)
        return direction.steering(arm.raw, "raw", gate=arm.gate)

    def dose_columns(self, problem: Problem, name: str, _sample: int) -> Row:
        """An arm's dose in every unit."""
        arm = self.arms[name]
        return {} if arm.raw is None else self._direction(arm.kind, problem.id).units(arm.raw)

    async def answer(self, speaker: Speaker, problem: Problem, arm: str) -> Row:
        """The protocol of every arm. All but the reseeded one share their random numbers."""
        ask = partial(self.search.answer, speaker, problem)
        if arm == RESEEDED:
            return await ask(draw=1)
        if arm == INSTRUCTED:
            return await ask(instruction=self.config.steering.instruction)
        if arm == PROMPTED:
            return await ask(instruction=self._request_for_the_word)
        if arm == FORCED and is_ungated(self.choice.gate):
            return await self._forced_at_the_end(problem, await ask())
        if arm == FORCED:
            return await self._forced_at_the_gate(problem, await ask())
        return await ask()

    def _at_every_dose(self, kinds: list[str], condition: str, gate: Gate) -> dict[str, Arm]:
        return {
            arm_name(kind, dose, condition): Arm(kind, raw, gate)
            for dose, raw in self.doses.items()
            for kind in kinds
        }

    def _direction(self, kind: str, problem: str) -> Direction:
        """The direction of a kind, at the chosen one's length. A pool takes turns by problem."""
        if kind == self.choice.kind:
            return self.choice.direction
        if kind == RANDOM:
            return self.choice.random_direction(problem)
        pool = self._pools[kind]
        return self.choice.direction.towards(
            pool[derive_seed(self.config.seed, problem) % len(pool)]
        )

    @cached_property
    def _pools(self) -> dict[str, list[Any]]:
        """The vectors of each further kind of direction."""
        pools: dict[str, list[Any]] = {}
        for table in self._directions:
            for row in table.records():
                pools.setdefault(row["kind"], []).append(row["vector"])
        return pools

    # ---- The controls that ask whether the word alone would do

    @cached_property
    def _request_for_the_word(self) -> str:
        """An instruction to say the word, at the places where the direction is added."""
        wording, gate = _wording(), at_pauses(self.choice.gate)
        if is_ungated(self.choice.gate):
            when = wording["ungated"]
        elif isinstance(gate.only_at, tuple):
            decode = self.search.model.reader.chat.tokenizer.decode
            words = dict.fromkeys(f'"{decode([token]).strip()}"' for token in gate.only_at)
            when = wording["words"].format(words=" or ".join(words))
        else:
            when = " ".join(wording[key] for key in (gate.only_at, gate.tokens) if key in wording)
        return wording["instruction"].format(when=when, word=self.config.steering.word)

    async def _forced_at_the_end(self, problem: Problem, first: Row) -> Row:
        """The reply goes on from the word, which is put where its reasoning ends."""
        if first["forced"] or first["tokens"] >= self.config.sampling.max_tokens:
            return first
        text = first["text"].removeprefix(OPEN) if first["opened"] else first["text"]
        prefill = f"{text.partition(CLOSE)[0].rstrip()}\n{self.config.steering.word}"
        rest = await self.search.answer(self._after(first["tokens"]), problem, prefill=prefill)
        return rest | {"tokens": first["tokens"] + rest["tokens"]}

    async def _forced_at_the_gate(self, problem: Problem, row: Row) -> Row:
        """The word is put in at each opening of the gate, as often as the direction added it."""
        sampling, gate = self.config.sampling, at_pauses(self.choice.gate)
        reader, prompt = self.search.model.reader, self.config.as_prompt(row["prompt"])
        chat, (rendered, _) = reader.chat, reader.encode(prompt, [])
        rng = random.Random(derive_seed("forced", self.config.seed, problem.id))
        chance = self.choice.row["chance_added"]
        kept: list[int] = []  # The reply up to and with the last word that was put in.
        for piece in range(1, _MOST_FORCED + 1):
            ids = [*kept, *row["token_ids"].tolist()]
            openings = np.flatnonzero(open_in_reply([gate], chat, prompt, ids)[:-1])
            drawn = (at for at in openings[openings >= len(kept)] if rng.random() < chance)
            if (place := next(drawn, None)) is None:
                break
            text, word = chat.decode(rendered, ids[: place + 1]), self.config.steering.word
            if not text[-1:].isspace():
                word = f" {word}"
            kept = ids[: place + 1] + chat.tokenizer.encode(word, add_special_tokens=False)
            if len(kept) >= sampling.max_tokens:
                break
            was_closed = row["forced"] and place >= (sampling.thinking_budget or 0)
            # Each piece has a draw of its own, or it would repeat the first one's noise.
            row = await self.search.answer(
                self._after(len(kept)), problem, draw=piece, prefill=text + word
            )
            row["tokens"] += len(kept)
            row["forced"] = row["forced"] or bool(was_closed)
        return row

    def _after(self, spent: int) -> Speaker:
        """The plain model, with what is left of its budgets after so many tokens."""
        plain = self.choice.plain
        left = plain.sampling.max_tokens - spent
        return replace(plain, sampling=limited(plain.sampling, left, thought=spent))


@cache
def _wording() -> dict[str, str]:
    return yaml.safe_load(files(__package__).joinpath("wait.yaml").read_bytes())
