"""One direction, dose and gate are chosen, on problems that the test never sees."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sotlab import (
    FeatureSearch,
    GateConfig,
    Items,
    Plan,
    Problem,
    Reader,
    Speaker,
    Steering,
    Table,
    UserError,
)
from sotlab.engines.interventions.gates import Gate
from sotlab.features.doses import Direction
from sotlab.features.gates import at_pauses, is_ungated, open_in_reply
from sotlab.features.names import CONVERSATIONAL, MEANS, OTHER, feature_name
from sotlab.studies.steering.config import SteeringStudyConfig

Row = dict[str, Any]
UNSTEERED, FEATURE, VECTOR, RANDOM = "unsteered", "feature", "vector", "random"
MOST_DAMAGE = 0.3
"""The loss, in nats a token, that a push may add to the text and still be sampled first."""
_USUAL_LAYERS = 5
_MOST_DENSITY_RATIO = 10


def arm_name(kind: str, dose: str, condition: str = "") -> str:
    """The name of a kind of direction at a dose, under any other gate or thinking budget."""
    return f"{kind} at {dose}, {condition}" if condition else f"{kind} at {dose}"


@dataclass(frozen=True)
class Setting:
    """A candidate at one dose and gate."""

    candidate: Row
    dose: float
    gate: Gate
    gate_config: GateConfig
    steering: Steering

    @property
    def columns(self) -> Row:
        """What tells it from the others in a table."""
        which = {name: self.candidate[name] for name in ("sae", "feature", "hook")}
        return which | {"dose": self.dose, "gate_name": self.gate_config.name}

    @property
    def stored_gate(self) -> str:
        """Its gate as JSON that `GateConfig` reads, with any words as the model's tokens."""
        gate = {key: getattr(self.gate, key) for key in ("tokens", "only_at", "window")}
        if when := self.gate_config.when:
            gate["when"] = when.model_dump(mode="json", exclude_defaults=True)
        return json.dumps(gate)


class Choice:
    """The stages that choose among the candidates, and what they chose.

    Making one declares the stages. Its properties read their tables, so only later steps use them.
    """

    def __init__(
        self, config: SteeringStudyConfig, plan: Plan, search: FeatureSearch, problems: Items
    ) -> None:
        self.config, self.plan, self.search = config, plan, search
        self.kind = VECTOR if config.direction else FEATURE
        # The report counts the replies in which no gate opened, so no call need warn of it.
        self.plain = replace(search.speaker, _warns_of_shut_gates=False)
        self.baseline = search.marked(plan.table("baseline"))
        self.forecasts = self._add_forecasts() if config.selection.sampled else None
        sampled = self._add_sampling(problems)
        if config.reread:
            sampled = search.reread(sampled, "fluency")
        self.sampled = search.marked(sampled)
        plan.stage("choose", self._choose, tables=["feature", "directions"])
        self.rechecked = self._add_recheck(problems) if config.selection.recheck else None

    # ---- What was chosen

    @cached_property
    def row(self) -> Row:
        """The chosen candidate's row, with its `dose`, its `gate` and the `metric` that chose."""
        return self.plan.table("feature").records()[0]

    @cached_property
    def direction(self) -> Direction:
        return Direction.of(self.row)

    @cached_property
    def gate_config(self) -> GateConfig:
        return GateConfig.model_validate_json(self.row["gate"])

    @cached_property
    def gate(self) -> Gate:
        return self.gate_config.for_model(self.search.model)

    @property
    def dose(self) -> str:
        """The chosen dose with its unit, as in the names of arms."""
        return f"{self.row['dose']:g} {self.config.selection.unit}"

    @property
    def arm(self) -> str:
        """The name of the arm that has the chosen setting."""
        return arm_name(self.kind, self.dose)

    @property
    def random_arm(self) -> str:
        """The name of its control."""
        return arm_name(RANDOM, self.dose)

    def random_direction(self, problem: str) -> Direction:
        """A control of the same length. Each problem has its own, so intervals cover the draw."""
        return self.direction.towards(self.direction.random(self.config.seed, problem).vector)

    def steering(self, direction: Direction | None = None, gate: Gate | None = None) -> Steering:
        """The chosen setting, or the same push in another direction or at another gate."""
        raw = self.direction.raw(self.row["dose"], self.config.selection.unit)
        return (direction or self.direction).steering(raw, "raw", gate=gate or self.gate)

    def with_its_control(self, plain: Speaker) -> dict[str, Any]:
        """Two arms: the chosen setting, and the same in a random direction."""
        return {
            self.arm: self.plan.steered(plain, self.steering()),
            self.random_arm: self.plan.steered(
                plain, lambda problem: self.steering(self.random_direction(problem))
            ),
        }

    # ---- How it was chosen

    def scored(self, replies: Table, metric: str | None) -> pd.DataFrame:
        """The replies, with the `aim` by which settings are compared."""
        rows = replies.read()
        if metric:
            aim = rows["correct" if metric == "accuracy" else metric]
        else:
            aim = rows["marker_density"].mask(rows["degenerate"], 0)
        return rows.assign(aim=aim.astype(float))

    def ranking(self, metric: str | None) -> pd.DataFrame:
        """The sampled settings with their `score`, the best first.

        Without a metric, accuracy plays no part, so that it cannot be chosen for. Where every long
        reply has a marker anyway, their density decides.
        """
        replies = self.scored(self.sampled, metric)
        if replies["failed"].all():
            raise UserError(f"Every steered call failed. One said: {replies['reason'].iloc[0]}")
        replies = replies[~replies["failed"]]
        replies["marker_density"] = replies["marker_density"].mask(replies["degenerate"])
        means = dict.fromkeys(["fluent_marker", "degenerate", "marker_density", "aim"], "mean")
        keys = dict.fromkeys(["sae", "feature", "hook", "dose", "gate_name"], "first")
        settings = replies.groupby("arm", sort=False).agg(means | keys).reset_index()
        if not metric:
            settings["score"] = (settings["fluent_marker"] - settings["degenerate"]).round(9)
            is_ascending = {"score": False, "marker_density": False, "dose": True}
        elif settings["aim"].isna().all():
            raise UserError(f"selection.metric: {metric} has no value on any selection problem.")
        else:
            settings["score"] = settings["aim"]
            settings["broken"] = settings["degenerate"] > self.config.selection.most_degenerate
            is_ascending = {"broken": True, "score": False, "dose": True}
        return settings.sort_values(
            list(is_ascending), ascending=list(is_ascending.values()), kind="stable"
        )

    @cached_property
    def _settings(self) -> dict[str, Setting]:
        """Every candidate at every dose and gate, by the name of its arm."""
        selection, gates = self.config.selection, self.config.gates
        candidates = self.search.candidates()
        if not self.config.direction:
            candidates = candidates.groupby("sae", sort=False).head(selection.features)
        settings = {}
        for row in candidates.to_dict("records"):
            for dose in selection.doses:
                for gate_config in gates:
                    name = f"{feature_name(row)} at {dose:g}"
                    if len(gates) > 1:
                        name += f", at {gate_config.name}"
                    gate = gate_config.for_model(self.search.model)
                    steering = Direction.of(row).steering(dose, selection.unit, gate=gate)
                    settings[name] = Setting(row, dose, gate, gate_config, steering)
        return settings

    @property
    def _most_settings(self) -> int:
        """An upper bound on their number, for a dry run."""
        config, recipe = self.config, self.config.direction
        if recipe is None:
            is_given = config.search.feature is not None
            candidates = 1 if is_given else config.selection.features * len(config.saes())
        elif recipe.is_stored:
            candidates = len(recipe.stored()) if recipe.vector else 1
        else:
            candidates = len(recipe.layers) or _USUAL_LAYERS
        return candidates * len(config.selection.doses) * len(config.gates)

    def _add_forecasts(self) -> Table:
        """Log-probabilities tell which few settings are worth sampling."""
        search = self.search

        async def forecast(once: Any, name: str) -> Row:
            """each candidate, dose and gate is tried on fixed text, by its log-probabilities"""

            async def under(steering: Steering | None) -> Row:
                def read(_reader: Reader) -> Row:
                    return search.openings.forecast(search.target_tokens, steering)

                key = {
                    "forecast": await search.model.identity(),
                    "text": search.openings.identity,
                    "targets": search.target_tokens,
                    "steering": steering.identity if steering else None,
                }
                return await once(key, read)

            setting = self._settings[name]
            plain, steered = await under(None), await under(setting.steering)
            return {
                "arm": name,
                **setting.columns,
                "targets": steered["targets"],
                "plain_targets": plain["targets"],
                "damage": steered["loss"] - plain["loss"],
            }

        names = Items(lambda: list(self._settings), self._most_settings)
        return self.plan.read(names, search.model, forecast, name="confirm", table="forecasts")

    def _add_sampling(self, problems: Items) -> Table:
        most = self.config.selection.sampled

        def arms() -> dict[str, Speaker]:
            names = promising(self.forecasts.read())[:most] if self.forecasts else self._settings
            return {
                name: replace(self.plain, steering=self._settings[name].steering) for name in names
            }

        def columns(_problem: Problem, arm: str, _sample: int) -> Row:
            setting = self._settings[arm]
            return Direction.of(setting.candidate).units(setting.steering.scale) | setting.columns

        return self.plan.generate(
            "select",
            self.search.answer,
            problems,
            arms,
            speakers=[self.plain],
            most_arms=min(self._most_settings, most or self._most_settings),
            columns=columns,
            table="selection",
            about="the most promising settings steer the selection problems",
        )

    def _choose(self) -> dict[str, list[Row]]:
        """one direction, dose and gate are chosen"""
        name = self.ranking(self.config.metric)["arm"].iloc[0]
        setting = self._settings[name]
        chosen = setting.candidate | {"arm": name} | setting.columns
        chosen |= {"gate": setting.stored_gate, "metric": self.config.metric or ""}
        if not is_ungated(setting.gate):
            chosen["chance_added"] = self._chance_added(name)
        controls = [] if self.config.direction else self._control_directions(setting.candidate)
        return {"feature": [chosen], "directions": controls}

    def _chance_added(self, arm: str) -> float:
        """The chance that the setting brings a marker where its gate opens and none would come."""
        chat, gates = self.search.model.reader.chat, [at_pauses(self._settings[arm].gate)]

        def markers_per_opening(replies: Table, arm: str) -> float:
            markers = openings = 0
            for row in replies.records():
                if row["arm"] == arm and not row["failed"]:
                    prompt, ids = self.config.as_prompt(row["prompt"]), row["token_ids"].tolist()
                    markers += len(self.search.target.spans(row["text"]))
                    # Nothing follows from the last token.
                    openings += int(open_in_reply(gates, chat, prompt, ids)[:-1].sum())
            return markers / max(1, markers, openings)

        plain = markers_per_opening(self.baseline, UNSTEERED)
        steered = markers_per_opening(self.sampled, arm)
        return (steered - plain) / (1 - plain) if steered > plain else 0.0

    def _control_directions(self, chosen: Row) -> list[Row]:
        """Features of like density, and the scan's difference of means."""
        features = self.plan.table("features").read()
        features = features[features["sae"] == chosen["sae"]].set_index("feature")
        features["ratio"] = pd.Series(self.search.conversation_ratios(chosen["sae"]), dtype=float)
        pools = matched(features, chosen["feature"], self.config.steering.matched_features)
        with self.search.using(chosen["sae"]) as bench:
            controls: list[Row] = [
                {"kind": kind, "feature": index, "density": features.at[index, "density"]}
                | {"vector": bench.sae.W_dec[index].tolist()}
                for kind, pool in pools.items()
                for index in pool
            ]
            means = bench.scan("selection").difference_of_means
        if means.isfinite().all():  # Unless the corpus has no target.
            row = {"kind": MEANS, "feature": None, "density": None, "vector": means.tolist()}
            controls.append(row)
        return controls

    def _add_recheck(self, problems: Items) -> Table:
        """The winner's own replies are partly luck, so it meets its control on fresh samples."""

        async def answer_afresh(speaker: Speaker, problem: Problem) -> Row:
            """the winner and a random direction steer the selection problems afresh"""
            return await self.search.answer(speaker, problem, draw=1)

        replies = self.plan.generate(
            "recheck",
            answer_afresh,
            problems,
            lambda: self.with_its_control(self.plain),
            speakers=[self.plain],
            most_arms=2,
        )
        return self.search.marked(replies)


def promising(forecasts: pd.DataFrame) -> list[str]:
    """The settings' names, the best first. Doses take turns, as the highest often overdoes it."""
    ranked = forecasts.assign(harms=forecasts["damage"] > MOST_DAMAGE)
    ranked["merit"] = ranked["targets"].mask(ranked["harms"], -ranked["damage"])
    ranked = ranked.sort_values("merit", ascending=False, kind="stable")
    ranked["turn"] = ranked.groupby("dose").cumcount()
    return list(ranked.sort_values(["harms", "turn"], kind="stable")["arm"])


def matched(features: pd.DataFrame, chosen: int, count: int) -> dict[str, list[int]]:
    """The rated features nearest to the chosen one in log density, and within a factor of ten.

    As in the paper, a conversational one has a ratio above the mean and fires at sentence onset.
    """
    rated = features.dropna(subset="ratio").drop(index=chosen, errors="ignore")
    # A chosen feature that never fires is matched with the rarest that do.
    density = max(features.at[chosen, "density"], rated["density"].min())
    rated = rated.assign(distance=np.abs(np.log(rated["density"] / density)))
    near = rated[rated["distance"] <= np.log(_MOST_DENSITY_RATIO)]
    above = near["ratio"] > rated["ratio"].mean()
    pools = {CONVERSATIONAL: near[above & (near["onset_share"] > 0.5)], OTHER: near[~above]}
    return {kind: pool.nsmallest(count, "distance").index.tolist() for kind, pool in pools.items()}
