"""The stages that load or make the vectors of a run, through its journal."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from sotlab.engines.tokenizer import load_tokenizer
from sotlab.errors import UserError
from sotlab.features.config import OWN
from sotlab.features.hooks import hook_name
from sotlab.plan.features.config import MEANS
from sotlab.plan.preflight import files_if_here
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import input_digests
from sotlab.studies.steering.arms import Design
from sotlab.studies.steering.recipes import DirectionConfig
from sotlab.studies.steering.setting import Setting
from sotlab.text.sentences import sentences
from sotlab.vectors.examples import Passage

_DEPTHS = (0.3, 0.4, 0.5, 0.6, 0.7)


def check_inputs(setting: Setting) -> None:
    """Before any work: the files can be read, and they and the gates fit any model that is here."""
    config, files = setting.config, files_if_here(setting.model.config)
    if config.direction:
        config.direction.check_files(files)
    for recipe in config.beside.values():
        # The layer may have yet to be chosen, and then the file is checked when it is.
        for layer in config.layers_in_view if recipe.vector else [None]:
            recipe.check_files(files, layer)
    if files:
        tokenizer = cache(partial(load_tokenizer, files))
        for gate in (*config.gates, *config.steering.other_gates.values()):
            gate.for_tokenizer(tokenizer, files.config.name)


def add_candidates(setting: Setting, recipe: DirectionConfig) -> None:
    """The direction at each of its layers, in place of an SAE's shortlist."""
    model, openings = setting.model, setting.openings

    async def candidates() -> list[dict[str, Any]]:
        middle = sorted({int(share * model.files.depth) for share in _DEPTHS})
        vectors = await _vectors(
            setting, recipe, recipe.layers or ([] if recipe.vector else middle)
        )
        layers = list(vectors)

        async def calibrate() -> dict[str, Any]:
            norms = openings.residual_norms(layers)
            return {"norms": [norms[n] for n in layers], **openings.forecast([], None)}

        call = {"calibrate": await model.identity(), "layers": layers, "text": openings.identity}
        found = await setting.plan.run.journal.once(call, calibrate)
        shared = {"sae": None, "feature": None, "max_activation": 0.0, "loss": found["loss"]}
        return [
            {"hook": hook_name(layer), "vector": vectors[layer], "median_norm": norm}
            | {"calibrated_on": "the replies to the selection problems", **shared}
            for layer, norm in zip(layers, found["norms"], strict=True)
        ]

    setting.plan.stage(
        "vectors",
        candidates,
        tables=["candidates"],
        about=f"{recipe.description} is taken at each layer",
        models=[model],
        reads_weights=True,
    )


def add_beside(design: Design) -> None:
    """The directions that stand beside the chosen one, at its layer."""
    setting, config = design.setting, design.config

    async def beside() -> list[dict[str, Any]]:
        recipes, layer = dict(config.beside), design.feature.layer
        # An SAE's scan gives this control. Without one it is made here, where it can be.
        if config.makes_its_means and _own_examples(setting, None):
            recipes[MEANS] = DirectionConfig(spans="own")
        return [
            {"kind": name, "vector": (await _vectors(setting, recipe, [layer]))[layer]}
            for name, recipe in recipes.items()
        ]

    about = "further directions are made at the chosen layer"
    setting.plan.stage("beside", beside, about=about, models=[setting.model], reads_weights=True)


async def _vectors(
    setting: Setting, recipe: DirectionConfig, layers: Sequence[int]
) -> dict[int, list[float]]:
    model, openings = setting.model, setting.openings
    if recipe.vector:
        recipe.check_files(model.files, *layers[:1])
        return {n: own.tolist() for n, own in recipe.stored(*layers[:1]).items()}
    layers = model.reader.checked_layers(layers)

    async def make() -> dict[str, Any]:
        from sotlab.vectors.making import vectors_from_passages

        if recipe.gradient:
            found = openings.gradient(setting.lab.target_tokens, layers)
        else:
            own = recipe.spans == OWN
            examples = _own_examples(setting, recipe.count) if own else recipe.examples()
            if not examples:
                raise UserError(
                    f"spans: none of the model's own replies has {setting.lab.target.name}. Raise "
                    "own_problems, or take the gradient."
                )
            how = (recipe.description, layers, recipe.method, recipe.at)
            found = vectors_from_passages(model.reader, examples, *how)
        return {"vectors": [np.asarray(found[layer]).tolist() for layer in layers]}

    call = {
        "recipe": recipe.model_dump(mode="json", exclude_defaults=True),
        "files": sorted(input_digests([recipe]).values()),
        "model": await model.identity(),
        "layers": layers,
        "target": setting.lab.target.identity,
        "text": digest(setting.own_replies()) if recipe.spans == OWN else openings.identity,
    }
    # The file's digest does not say which of its fields made each prompt.
    pairs = recipe.examples() if recipe.pairs else []
    if chats := [passage.prompt for passage in pairs if isinstance(passage.prompt, list)]:
        call["chats"] = digest(chats)
    made = await setting.plan.run.journal.once(call, make)
    return dict(zip(layers, made["vectors"], strict=True))


def _own_examples(setting: Setting, count: int | None) -> list[Passage]:
    """The replies that have sentences both with the target and without it."""
    examples = []
    for number, text in enumerate(setting.own_replies()):
        targets, units = setting.lab.target.spans(text), list(sentences(text))
        positive = [(a, b) for a, b in units if any(a <= start < b for start, _ in targets)]
        negative = [unit for unit in units if unit not in positive]
        if positive and negative:
            examples.append(Passage(None, text, positive, negative, text, number, "its own reply"))
    return examples[:count]
