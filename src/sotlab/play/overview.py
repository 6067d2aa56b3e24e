"""What the page is told once the model has loaded."""

import json
from typing import Any

from sotlab.features.hooks import steered_layer
from sotlab.play.backend import Backend
from sotlab.play.directions import Directions
from sotlab.play.subject import RUN_PROBE, RUN_VECTOR, Subject
from sotlab.runs.hashing import digest
from sotlab.text.secrets import redact

_SHAPE_REPLIES = {"dtype", "chat_template", "template_args", "date", "variant"}
_SET_IN_THE_PAGE = {"temperature", "max_tokens"}


def overview(subject: Subject, backend: Backend, directions: Directions) -> dict[str, Any]:
    """The model, what can be done with it, and the directions at hand, as JSON."""
    catalogues, library = directions.catalogues.values(), directions.library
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
        "vectors": [library.card(name) for name in library.vectors],
        "unlisted": library.notes,
        "started_with": _started_with(subject, backend),
        "chosen": _chosen(subject, directions),
    }


def _started_with(subject: Subject, backend: Backend) -> dict[str, str]:
    """What shapes the replies, and cannot be set in the page. An address is checked against it."""
    model = subject.model.model_dump(mode="json", include=_SHAPE_REPLIES, exclude_defaults=True)
    sampling = subject.sampling.model_dump(exclude=_SET_IN_THE_PAGE, exclude_defaults=True)
    settings = {"model": backend.name, "weights": digest(backend.fingerprint)[:8]}
    settings |= {f"model.{key}": value for key, value in model.items()}
    settings |= {f"sampling.{key}": value for key, value in sampling.items()}
    return {key: redact(str(value)) for key, value in settings.items()}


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
    for name, vectors in directions.library.vectors.items():
        if name not in directions.library.saved:  # Those were checked against the weights.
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
    library = directions.library
    of_the_run = subject.vectors.keys() & {RUN_VECTOR, RUN_PROBE}
    if any(library.vectors.get(name) is not subject.vectors[name] for name in of_the_run):
        return None  # The user has removed it.
    if subject.study.direction:
        card = library.card(RUN_VECTOR)
    else:
        card = directions.catalogue(row["sae"]).card(row["feature"])
    gate = {"tokens": subject.study.steering.tokens} | json.loads(row.get("gate", "{}"))
    return {
        "card": card,
        "dose": row["dose"],
        "unit": subject.study.selection.unit,
        "layer": steered_layer(row["hook"]),
        "gate": gate,
        "when": library.card(RUN_PROBE) if RUN_PROBE in of_the_run else None,
    }
