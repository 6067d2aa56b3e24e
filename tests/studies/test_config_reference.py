"""docs/config.md is made from the types. Run this file to write it again."""

import json
from pathlib import Path
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sotlab import ModelConfig, Sampling
from sotlab.plan.config import StudyConfig
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.interventions import ProbeConfig, SteeringConfig
from sotlab.plan.loading import STUDIES, load_study

PAGE = Path(__file__).parents[2] / "docs" / "config.md"
HEAD = """# Config keys

`sotlab serve` and `sotlab doctor` take a model's keys. `model: NAME` is short for
`model: {name: NAME}`. This page is made from the types, by running
`tests/studies/test_config_reference.py`.
"""
SHARED = {
    ModelConfig: "A model",
    Sampling: "Sampling",
    SteeringConfig: "A steering",
    ProbeConfig: "A probe",
}


def section_in(annotation):
    """The settings class that a field holds, and whether it holds several by name."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, False
    for inner in get_args(annotation):
        if section := section_in(inner)[0]:
            return section, get_origin(annotation) is dict
    return None, False


def rows(kind, prefix="", defaults=None, skip=()):
    for name, field in kind.model_fields.items():
        if name in skip:
            continue
        default = getattr(defaults, name) if isinstance(defaults, BaseModel) else field.default
        meaning = " ".join((field.description or "").split())
        section, by_name = section_in(field.annotation)
        shared = next(
            (title for base, title in SHARED.items() if section and issubclass(section, base)), None
        )
        if shared:
            meaning = f"{meaning} See [{shared}](#{shared.lower().replace(' ', '-')}).".strip()
        if isinstance(default, BaseModel):
            changed = {
                k: v for k, v in default if shared and v != type(default).model_fields[k].default
            }
            own = default.model_dump(include={*changed, "temperature", "max_tokens"})
            shown = f"`{json.dumps(own)}`" if shared else ""
        elif field.is_required() and not isinstance(defaults, BaseModel):
            shown = "required"
        else:
            plain = to_jsonable_python(default)
            shown = f"`{json.dumps(list(plain) if by_name and plain else plain)}`"
        if meaning or not section:
            yield f"| `{prefix}{name}` | {shown} | {meaning} |\n".replace(
                "|  |", "| |", 1 - bool(shown)
            )
        if section and not shared and not issubclass(kind, ProbeConfig):
            yield from rows(section, f"{prefix}{name}{'.NAME' * by_name}.", default)


def reference():
    tables = {"Every study": rows(StudyConfig)}
    tables |= {title: rows(kind) for kind, title in SHARED.items()}
    tables["Studies that find a feature"] = rows(FeatureStudyConfig, skip=StudyConfig.model_fields)
    for name in STUDIES:
        study = load_study(name, name)
        inherited = study.config.__base__.model_fields
        tables[f"The study `{name}`"] = rows(study.config, skip=inherited)
    head = "| Key | Default | Meaning |\n|---|---|---|\n"
    return HEAD + "".join(f"\n## {title}\n\n{head}{''.join(own)}" for title, own in tables.items())


def test_the_reference_is_current_and_explains_every_key():
    assert PAGE.read_text() == reference()
    assert "|  |" not in reference()


if __name__ == "__main__":
    PAGE.write_text(reference())
