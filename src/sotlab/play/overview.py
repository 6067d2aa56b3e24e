"""What the page is told once the model has loaded."""

import json
from typing import Any

from sotlab.features.hooks import steered_layer
from sotlab.play.backend import Backend
from sotlab.play.directions import Directions
from sotlab.play.subject import RUN_PROBE, RUN_VECTOR, Subject
from sotlab.vectors.layered import Vectors


def overview(subject: Subject, backend: Backend, directions: Directions) -> dict[str, Any]:
    """The model, what can be done with it, and the directions at hand, as JSON."""
    catalogues = directions.catalogues.values()
    return {
        "model": backend.name,
        "engine": backend.model.config.url or backend.engine_kind,
        "run": str(subject.run.path) if subject.run else None,
        "has_problems": subject.has_problems,
        "is_organism": bool(subject.study and subject.study.steered_organism),
        "layers": backend.layers,
        "can_read": not backend.cannot_read,
        "takes_raw_text": backend.takes_raw_text,
        "colours_live": backend.engine_kind == "transformers",
        "notices": _notices(backend, directions),
        "system": subject.system,
        "temperature": subject.sampling.temperature,
        "max_tokens": subject.sampling.max_tokens,
        "saes": [
            {
                "name": catalogue.name,
                "layer": catalogue.sae.layer,
                "features": len(catalogue.records),
                "explained": len(catalogue.explanations),
            }
            for catalogue in catalogues
        ],
        "vectors": [vector_card(name, vectors) for name, vectors in directions.vectors.items()],
        "chosen": _chosen(subject, directions),
    }


def vector_card(name: str, vectors: Vectors) -> dict[str, Any]:
    """What the page shows of a set of vectors."""
    about = vectors.about
    return {
        "name": name,
        "path": vectors.source,
        "method": about.method,
        "layers": list(vectors),
        "calibrated": list(about.residual_norms),
        "separation": {layer: scores for layer, scores in about.separation.items() if scores},
    }


def _notices(backend: Backend, directions: Directions) -> list[str]:
    """What cannot be done here, and what may not mean what it seems to."""
    catalogues = directions.catalogues.values()
    notices = [backend.cannot_steer, backend.cannot_read]
    made_for = {}
    for catalogue in catalogues:
        layer = catalogue.sae.layer
        made_for[f"The SAE at layer {layer}"] = catalogue.found_in
        if backend.layers and layer not in backend.layers:
            notices.append(
                f"The server does not steer layer {layer}, where the SAE reads. Start it with "
                f"`--layer {layer}` to steer there, and to colour by a feature."
            )
        if catalogue.faults:
            notices.append(
                f"The SAE at layer {layer} does not fit, so its features may mean little: "
                f"{'; '.join(catalogue.faults)}."
            )
    for name, vectors in directions.vectors.items():
        made_for[f"The vector {name}"] = vectors.about.model
    notices += [
        f"{what} was made for {model}. Its figures and doses are that model's."
        for what, model in made_for.items()
        if model and model != backend.name
    ]
    return [notice for notice in notices if notice]


def _chosen(subject: Subject, directions: Directions) -> dict[str, Any] | None:
    """The direction, dose, layer and gate that the run chose, for the page to start from."""
    if not (row := subject.chosen) or not subject.study:
        return None
    if subject.study.direction:
        card = vector_card(RUN_VECTOR, directions.vectors[RUN_VECTOR])
    else:
        card = directions.catalogue(row["sae"]).card(row["feature"])
    probe = directions.vectors.get(RUN_PROBE)
    gate = {"tokens": subject.study.steering.tokens} | json.loads(row.get("gate", "{}"))
    return {
        "card": card,
        "dose": row["dose"],
        "unit": subject.study.selection.unit,
        "layer": steered_layer(row["hook"]),
        "gate": gate,
        "when": vector_card(RUN_PROBE, probe) if probe else None,
    }
