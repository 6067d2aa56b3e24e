"""The stages that load or make a run's vectors, through its journal."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sotlab.errors import UserError
from sotlab.features.config import OWN
from sotlab.features.hooks import hook_name
from sotlab.plan import reading
from sotlab.plan.features.lab import FeatureLab
from sotlab.plan.features.recipes import RecipeConfig
from sotlab.plan.preflight import files_if_here
from sotlab.plan.tables import Table
from sotlab.runs.hashing import digest
from sotlab.runs.inputs import input_digests
from sotlab.text.sentences import sentences
from sotlab.vectors.examples import Passage

if TYPE_CHECKING:
    from sotlab.engines.reader import Reader

Row = dict[str, Any]
_DEPTHS = (0.3, 0.4, 0.5, 0.6, 0.7)
"""Where a recipe that names no layers is tried, as shares of the model's depth."""


def add_candidates(lab: FeatureLab, recipe: RecipeConfig) -> None:
    """The stage that writes `candidates`: the direction at each layer, in place of an SAE's."""
    model, openings = lab.model, lab.openings
    _check_early(lab, recipe)

    async def candidates(once: reading.Once, _: None) -> list[Row]:
        middle = sorted({int(share * model.files.depth) for share in _DEPTHS})
        wanted = recipe.layers or ([] if recipe.is_stored else middle)
        vectors = await _vectors(lab, once, recipe, wanted)
        layers = list(vectors)

        def calibrate(_reader: "Reader") -> Row:
            norms = openings.residual_norms(layers)
            return {"norms": [norms[layer] for layer in layers], **openings.forecast([], None)}

        key = {"calibrate": await model.identity(), "layers": layers, "text": openings.identity}
        measured = await once(key, calibrate)
        return [
            {
                "hook": hook_name(layer),
                "vector": vectors[layer],
                "median_norm": norm,
                "calibrated_on": "the replies to the selection problems",
                "sae": None,
                "feature": None,
                "max_activation": 0.0,
                "loss": measured["loss"],
            }
            for layer, norm in zip(layers, measured["norms"], strict=True)
        ]

    about = f"{recipe.description} is taken at each layer"
    reading.read(lab.plan, None, model, candidates, name="vectors", table="candidates", about=about)


def add_vectors(
    lab: FeatureLab,
    name: str,
    recipes: Mapping[str, RecipeConfig],
    layer: Callable[[], int],
    optional: Sequence[str] = (),
) -> Table:
    """Add a stage that loads or makes each direction, at a layer that an earlier stage chose.

    A row has its name as `kind`, and its `vector`. An `optional` one is left out if it is made
    from the model's own sentences, and none has the target.
    """
    config = lab.config
    of_saes = config.search.layers or ([] if config.sae.layer is None else [config.sae.layer])
    for recipe in recipes.values():
        if not recipe.is_stored:
            _check_early(lab, recipe)
            continue
        # Where the settings name no layer, a stored direction is checked once one is chosen.
        for possible in config.direction.layers if config.direction else of_saes:
            _check_early(lab, recipe, [possible])

    async def vectors(once: reading.Once, _: None) -> list[Row]:
        return [
            {"kind": kind, "vector": (await _vectors(lab, once, recipe, [layer()]))[layer()]}
            for kind, recipe in recipes.items()
            if kind not in optional or _own_examples(lab, None)
        ]

    about = "further directions are made at the chosen layer"
    return reading.read(lab.plan, None, lab.model, vectors, name=name, about=about)


def _check_early(lab: FeatureLab, recipe: RecipeConfig, layers: Sequence[int] = ()) -> None:
    """Check a file before any work. An SAE may need a download, and a run may not be built yet."""
    if not (recipe.sae or (recipe.run and lab.plan.awaits(recipe.run))):
        lab.plan.check(lambda: recipe.check(files_if_here(lab.model.config), layers))


async def _vectors(
    lab: FeatureLab, once: reading.Once, recipe: RecipeConfig, layers: Sequence[int]
) -> dict[int, list[float]]:
    """The direction by layer. A stored one is given at all of its layers if none is named."""
    if recipe.is_stored:
        recipe.check(lab.model.files, layers)
        return {direction.layer: direction.vector.tolist() for direction in recipe.stored(layers)}
    layers = lab.model.reader.checked_layers(layers)
    if recipe.gradient:
        lab.openings.check_gates()

    def make(reader: "Reader") -> Row:
        from sotlab.vectors.making import vectors_from_passages

        if recipe.gradient:
            by_layer = lab.openings.gradient(lab.target_tokens, layers)
        else:
            how = (recipe.description, layers, recipe.method, recipe.at)
            by_layer = vectors_from_passages(reader, _examples(lab, recipe), *how)
        return {"vectors": [np.asarray(by_layer[layer]).tolist() for layer in layers]}

    key = {
        "recipe": recipe.model_dump(mode="json", exclude_defaults=True),
        "files": sorted(input_digests([recipe]).values()),
        "model": await lab.model.identity(),
        "layers": layers,
        "target": lab.target.identity,
        "text": digest(lab.own_replies()) if recipe.spans == OWN else lab.openings.identity,
    }
    # The file's digest does not say which of its fields made each prompt.
    pairs = recipe.examples() if recipe.pairs else []
    if chats := [passage.prompt for passage in pairs if isinstance(passage.prompt, list)]:
        key["chats"] = digest(chats)
    return dict(zip(layers, (await once(key, make))["vectors"], strict=True))


def _examples(lab: FeatureLab, recipe: RecipeConfig) -> list[Passage]:
    if recipe.spans != OWN:
        return recipe.examples()
    if examples := _own_examples(lab, recipe.count):
        return examples
    raise UserError(
        f"spans: none of the model's own replies has {lab.target.name}. Raise own_problems, or "
        "take the gradient."
    )


def _own_examples(lab: FeatureLab, count: int | None) -> list[Passage]:
    """The model's own replies that have sentences both with the target and without it."""
    examples = []
    for number, text in enumerate(lab.own_replies()):
        targets = [start for start, _ in lab.target.spans(text)]
        units = list(sentences(text))
        positive = [(start, end) for start, end in units if any(start <= t < end for t in targets)]
        negative = [unit for unit in units if unit not in positive]
        if positive and negative:
            examples.append(Passage(None, text, positive, negative, text, number, "its own reply"))
    return examples[:count]
