"""The stage that adds a diff's blocks up into tables, and the files of its shifts."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sotlab.plan.diff.config import PROMPT_END, REPLY
from sotlab.plan.diff.reading import SAE, Arrays, Readings, by_preceding_token
from sotlab.plan.gates import GateConfig
from sotlab.plan.tables import Table
from sotlab.runs.outputs import Output
from sotlab.vectors.about import About
from sotlab.vectors.layered import Vectors

Row = dict[str, Any]
ALL, CHOOSING, HELD_OUT = "all", "choosing", "held out"
"""The problems over which a shift is taken."""
_FEATURES = 10  # That rose, and as many that fell.
_BEFORE, _AFTER = 12, 4  # Tokens of a feature's context.


@dataclass(frozen=True)
class Totals:
    """A diff's tables. Those with a `step` have every checkpoint, and the rest the last one."""

    kl: Table
    """For each reply and step, the KL at each token, and by gate its sum and its tokens."""
    gates: Table
    preceding_tokens: Table
    shifts: Table
    features: Table
    sae_fit: Table


def add_totals(readings: Readings) -> Totals:
    plan, models = readings.subject.plan, readings.subject.models

    def add_up() -> dict[str, Any]:
        """the blocks are added up, by gate, layer and feature"""
        gates = _gates(readings)
        tables: dict[str, Any] = {"kl": [], "shifts": []}
        for step in models.checkpoints:
            kl, sums, peaks = _added_up(readings, step)
            tables["kl"] += _kl_rows(readings, step, kl)
            tables["shifts"] += _shift_rows(step, list(gates), sums)
        # What is left in `kl`, `sums` and `peaks` is the last checkpoint's.
        tables["gates"] = _gate_rows(readings, gates, tables["kl"][-len(kl) :])
        preceding = by_preceding_token(readings.texts["reply_ids"], kl)
        preceding.insert(0, "token", _spelt(readings, preceding.index.tolist()))
        tables["preceding_tokens"] = preceding.rename_axis("id").reset_index()
        if peaks:
            tables["features"] = list(_feature_rows(readings, sums[ALL], peaks))
            tables["sae_fit"] = list(_fit_rows(sums[ALL]))
        return tables

    names = list(Totals.__annotations__)
    plan.stage("totals", add_up, tables=names, after=[plan.table("blocks")])
    return Totals(*map(plan.table, names))


def at_step(rows: pd.DataFrame, step: int | None) -> pd.DataFrame:
    """The rows of one checkpoint."""
    return rows if step is None else rows[rows["step"] == step]


def shown(token: str) -> str:
    """A token in quotation marks, with any line break or tab spelt out."""
    return f"“{json.dumps(token, ensure_ascii=False)[1:-1]}”".replace('\\"', '"')


def shift_file(totals: Totals, gate: str, step: int | None = None) -> Path:
    """Where in the run folder a shift goes. `step` is that of any checkpoint but the last."""
    prefix = totals.shifts.name.removesuffix("shifts")  # That of a section, or a sweep's point.
    if gate == REPLY and step is None:
        return Path(f"{prefix}shift.safetensors")
    return Path(f"{prefix}shifts", "" if step is None else f"step-{step}", f"{gate}.safetensors")


def write_shifts(readings: Readings, totals: Totals) -> None:
    """Write each shift as a vector file. They hold no residual norms, so a dose is `raw`."""
    models, folder = readings.subject.models, readings.subject.plan.run.path
    shifts, places = totals.shifts.read(), totals.gates.read().set_index("gate")["places"]
    files = {}
    for step, model in models.checkpoints.items():
        for gate, rows in at_step(shifts[shifts["problems"] == ALL], step).groupby("gate"):
            method = (
                f"the mean stream of {model.name} minus this model's, at {places[gate]}, over "
                f"{rows['tokens'].iloc[0]:,} tokens"
            )
            about = About(model=models.base.name, method=method)
            path = shift_file(totals, str(gate), None if step == models.last_step else step)
            files[folder / path] = Vectors(dict(rows[["layer", "vector"]].to_numpy()), about)
    for path in files:
        Output(path, "diff").check()
    for path, vectors in files.items():
        vectors.write(Output(path, "diff"))
    for path in (folder / shift_file(totals, "any")).parent.rglob("*.safetensors"):
        if path not in files:  # Of a gate that is gone. A file that a user put there stays.
            Output(path, "diff").remove()


def _gates(readings: Readings) -> dict[str, tuple[GateConfig, str]]:
    """Each gate with its places in words, in the order of a block's groups."""
    gates = {
        name: (gate, "the prompt's last token" if gate == PROMPT_END else gate.name)
        for name, gate in readings.named_gates.items()
    }
    tokens = readings.found_tokens
    for token, text in zip(tokens, _spelt(readings, tokens), strict=True):
        gates[f"token-{token}"] = GateConfig(only_at=(token,)), shown(text)
    return gates


def _spelt(readings: Readings, ids: list[int]) -> list[str]:
    from sotlab.features.contexts import token_texts

    return token_texts(ids, readings.subject.models.prompter.chat.tokenizer)


def _added_up(
    readings: Readings, step: int | None
) -> tuple[list[NDArray[np.float32]], dict[str, Arrays], Arrays]:
    """Each text's KL, the sums by side of the split, and where any features changed most."""
    kl: list[NDArray[np.float32]] = []
    sums: dict[str, Arrays] = {}
    peaks: Arrays = {}
    for number, rows in readings.blocks.items():
        block = readings.block(step, number)
        first_text = len(kl)
        kl += np.split(block.pop("kl"), np.cumsum(rows["reply_ids"].map(len))[:-1].tolist())
        if new := {name: block.pop(name) for name in list(block) if name.startswith(f"{SAE}peak")}:
            new[f"{SAE}peak_texts"] = new[f"{SAE}peak_texts"] + first_text
            peaks = _strongest([peaks, new] if peaks else [new])
        del block["tokens"]
        for side in (ALL, HELD_OUT if rows["held_out"].iloc[0] else CHOOSING):
            so_far = sums.get(side, {})
            sums[side] = {name: so_far.get(name, 0) + array for name, array in block.items()}
    return kl, sums, peaks


def _strongest(parts: Sequence[Arrays]) -> Arrays:
    """The strongest contexts of several blocks, as many as one block has, in order."""
    joined = {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}
    order = np.argsort(-joined[f"{SAE}peaks"], axis=1)[:, : parts[0][f"{SAE}peaks"].shape[1]]
    return {name: np.take_along_axis(array, order, axis=1) for name, array in joined.items()}


def _kl_rows(readings: Readings, step: int | None, kl: list[NDArray[np.float32]]) -> list[Row]:
    rows = []
    for row, values in zip(readings.texts.itertuples(), kl, strict=True):
        text = readings.text_of(row)
        at_tokens = text.ids == np.array(readings.found_tokens)[:, None]
        at_tokens[:, : text.reply_start] = False
        # A gate at one token bears on the prediction of the next.
        after_gates = np.concatenate([text.gates, at_tokens])[:, text.reply_start - 1 : -1]
        keys = {name: getattr(row, name) for name in ("problem", "arm", "sample", "held_out")}
        totals = {"kl": values.sum(dtype=float), "tokens": len(values), "kl_by_token": values}
        by_gate = {"kl_by_gate": after_gates @ values.astype(float)}
        rows.append(keys | {"step": step} | totals | by_gate)
        rows[-1]["tokens_by_gate"] = after_gates.sum(1)
    return rows


def _gate_rows(
    readings: Readings, gates: dict[str, tuple[GateConfig, str]], kl_rows: list[Row]
) -> list[Row]:
    """Each gate, with its excess KL on the problems that are not held out."""
    choosing = pd.DataFrame([row for row in kl_rows if not row["held_out"]])
    excesses = np.full(len(gates), np.nan)
    if len(choosing):
        mean = choosing["kl"].sum() / choosing["tokens"].sum()
        excesses = choosing["kl_by_gate"].sum() - mean * choosing["tokens_by_gate"].sum()
    return [
        {
            "gate": name,
            "places": places,
            "settings": gate.model_dump_json(exclude_defaults=True),
            "is_found": name not in readings.named_gates,
            "excess": excess,
        }
        for (name, (gate, places)), excess in zip(gates.items(), excesses, strict=True)
    ]


def _shift_rows(step: int | None, gates: list[str], sums: dict[str, Arrays]) -> Iterator[Row]:
    for problems, arrays in sums.items():
        stream_norms = arrays["norms"] / arrays["counts"][gates.index(REPLY)]
        for gate, total, count in zip(gates, arrays["sums"], arrays["counts"], strict=True):
            if not count:  # It never opened, so it has no mean.
                continue
            for layer, vector in enumerate((total / count).astype(np.float32)):
                yield {
                    "step": step,
                    "problems": problems,
                    "gate": gate,
                    "layer": layer,
                    "tokens": int(count),
                    "norm": float(np.linalg.norm(vector)),
                    "stream_norm": stream_norms[layer],
                    "vector": vector,
                }


def _feature_rows(readings: Readings, sums: Arrays, peaks: Arrays) -> Iterator[Row]:
    """The features whose mean activation rose most, and those whose mean fell most."""
    before, after = sums[f"{SAE}activations"] / sums[f"{SAE}tokens"]
    for side, (direction, change) in enumerate(
        {"rose": after - before, "fell": before - after}.items()
    ):
        largest = np.argsort(-change, kind="stable")[:_FEATURES]
        for feature in largest[change[largest] > 0].tolist():
            sizes, texts, tokens = (
                peaks[SAE + name][side, :, feature]
                for name in ("peaks", "peak_texts", "peak_tokens")
            )
            rose, fell = sums[f"{SAE}texts_changed"][:, feature] / len(readings.texts)
            places = zip(texts[sizes > 0], tokens[sizes > 0], strict=True)
            yield {
                "feature": feature,
                "direction": direction,
                "base": before[feature],
                "trained": after[feature],
                "rose_in": rose,
                "fell_in": fell,
                "contexts": [_context(readings, text, token) for text, token in places],
            }


def _context(readings: Readings, text: int, token: int) -> str:
    """The words around a token of a reply, which stands in «marks»."""
    ids, first = readings.texts["reply_ids"].iloc[text], max(0, token - _BEFORE)
    tokens = _spelt(readings, ids[first : token + _AFTER + 1].tolist())
    tokens[token - first] = f"«{tokens[token - first]}»"
    return "".join(tokens).replace("\n", "↵")


def _fit_rows(sums: Arrays) -> Iterator[Row]:
    tokens = sums[f"{SAE}tokens"][0]
    for side, model in enumerate(("base", "trained")):
        variance = (
            sums[f"{SAE}squares"][side] - np.square(sums[f"{SAE}stream"][side]).sum() / tokens
        )
        explained = 1 - sums[f"{SAE}error"][side] / variance if variance > 0 else np.nan
        l0 = sums[f"{SAE}active"][side] / tokens
        yield {"model": model, "explained_variance": explained, "l0": l0}
