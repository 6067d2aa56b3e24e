"""docs/config.md is made from the types. Run this file to write it again."""

import json
from pathlib import Path

from pydantic import BaseModel

from sotlab.studies.demo.config import DemoConfig

PAGE = Path(__file__).parents[2] / "docs" / "config.md"
HEAD = """# Config keys

The keys of the study `demo`. `sotlab serve` and `sotlab doctor` take those under `model`, without
that prefix. `model: NAME` is short for `model: {name: NAME}`. This page is made from the types, by
running `tests/studies/test_config_reference.py`.

| Key | Default | Meaning |
|---|---|---|
"""


def rows(section, prefix=""):
    plain = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        value, meaning = getattr(section, name), " ".join((field.description or "").split())
        if not isinstance(value, BaseModel):
            yield f"| `{prefix}{name}` | `{json.dumps(plain[name])}` | {meaning} |\n"
            continue
        if meaning:
            yield f"| `{prefix}{name}` | | {meaning} |\n"
        yield from rows(value, f"{prefix}{name}.")


def reference():
    return HEAD + "".join(rows(DemoConfig(study="demo")))


def test_the_reference_is_current_and_explains_every_key():
    assert PAGE.read_text() == reference()
    assert "|  |" not in reference()


if __name__ == "__main__":
    PAGE.write_text(reference())
