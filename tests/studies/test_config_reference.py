"""docs/config.md is made from the config classes. Run this file to write it again."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sotlab import (
    DirectionConfig,
    GateConfig,
    JudgeConfig,
    ModelConfig,
    ProbeConfig,
    RecipeConfig,
    Sampling,
    SpeakerConfig,
    SteeringConfig,
)
from sotlab.features.config import SaeConfig
from sotlab.plan.config import StudyConfig
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.gates import WhenConfig
from sotlab.plan.loading import STUDIES, load_study
from sotlab.studies.emergence.config import TaskConfig as RlTaskConfig
from sotlab.studies.interaction_tax.config import TaskConfig as OptimisationConfig
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig
from sotlab.training.config import (
    EvaluationConfig,
    Hardware,
    Lora,
    PretrainingConfig,
    Retention,
    RlConfig,
)

PAGE = Path(__file__).parents[2] / "docs" / "config.md"
HEAD = """# Config keys

This page lists every key of an experiment file. A dotted key such as `rl.steps` is nested in YAML,
and can be set on the command line as `rl.steps=100`. `NAME` stands for a name that you choose.
[runs.md](runs.md#config) explains overrides and `from`, and
[cluster.md](cluster.md#the-cluster-file) has the keys of a cluster file.

A block of keys that is used in several places, such as a model or a judge, is listed once. Where
it is used, the default shows only what differs from the block's own defaults. `model: NAME` is
short for `model: {name: NAME}`. `sotlab serve` and `sotlab doctor` take a model's keys.
"""
FOOT = """
This page is generated from the config classes by `python tests/studies/test_config_reference.py`.
"""
BLOCKS = {
    SpeakerConfig: "A speaker",
    ModelConfig: "A model",
    Sampling: "Sampling",
    ProbeConfig: "A probe",
    SteeringConfig: "A steering",
    GateConfig: "A gate",
    WhenConfig: "When a gate opens",
    DirectionConfig: "A direction",
    RecipeConfig: "A recipe for a direction",
    SaeConfig: "An SAE",
    JudgeConfig: "A judge",
    BenchmarkConfig: "A benchmark",
    OptimisationConfig: "An optimisation task",
    RlTaskConfig: "An RL task",
    RlConfig: "Training with RL",
    EvaluationConfig: "Held-out tests",
    Retention: "What RL keeps",
    Hardware: "Hardware for training",
    Lora: "A LoRA adapter",
    PretrainingConfig: "Pretraining the organism",
}
STUDY_BASES = {StudyConfig: "Every study", FeatureStudyConfig: "Studies that find a feature"}
# The demo takes the keys of `steering`.
TITLES = BLOCKS | STUDY_BASES | {load_study("steering", "").config: "The study `steering`"}


def link(title, text=None):
    anchor = title.lower().replace("`", "").replace(" ", "-")
    return f"[{text or title[0].lower() + title[1:]}](#{anchor})"


def section_in(annotation):
    """The settings class that a field holds, and whether it holds several by name."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, False
    for inner in get_args(annotation):
        if section := section_in(inner)[0]:
            return section, get_origin(annotation) is dict
    return None, False


def listed_base(classes):
    """The first of them that has a table of its own."""
    return next((kind for kind in classes if kind in TITLES), None)


def changes(value, base=None):
    """The value as JSON. Of a block, only what differs from the defaults of `base`."""
    if isinstance(value, BaseModel):
        fields = (base or type(value)).model_fields
        return {k: changes(v) for k, v in value if k in fields and v != fields[k].default}
    if isinstance(value, dict):
        if len(value) > 1 and all(isinstance(each, BaseModel) for each in value.values()):
            return list(value)
        return {name: changes(each) for name, each in value.items()}
    if isinstance(value, tuple):
        return [changes(each) for each in value]
    return to_jsonable_python(value)


def code(value):
    return f"`{json.dumps(value)}`"


def rows(kind, prefix="", defaults=None, base=None):
    """Each key of `kind` with its default and meaning, but for those that `base` lists."""
    for name, field in kind.model_fields.items():
        key = prefix + name
        default = getattr(defaults, name) if isinstance(defaults, BaseModel) else field.default
        if base and name in base.model_fields:
            if not prefix and default != base.model_fields[name].default:
                usual = link(TITLES[base])
                yield key, code(changes(default)), f"These defaults differ from those in {usual}."
            continue
        meaning = " ".join((field.description or "").split())
        section, by_name = section_in(field.annotation)
        block = listed_base(section.__mro__) if section else None
        inner = f"{key}.NAME." if by_name else f"{key}."
        if block:
            keys = link(BLOCKS[block], BLOCKS[block])
            if section.model_fields.keys() == block.model_fields.keys():
                meaning += f" See {keys}."
            else:
                meaning += f" It takes the keys under {keys}, and those that follow here."
        if isinstance(default, BaseModel):
            changed = changes(default, block) if block else None
            shown = code(changed) if changed else ""
        elif field.is_required() and not isinstance(defaults, BaseModel):
            shown = "required"
        else:
            shown = code(changes(default))
        if meaning or not section:
            yield key, shown, meaning.strip()
        if section:
            yield from rows(section, inner, default, block)


def tables():
    """By title: the class whose keys it also takes, and its rows."""
    studies = {load_study(name, name).config: f"The study `{name}`" for name in STUDIES}
    found = {}
    for kind, title in (STUDY_BASES | studies | BLOCKS).items():
        base = listed_base(kind.__mro__[1:])
        found[title] = base, list(rows(kind, base=base))
    return found


def reference():
    studies = ", ".join(link(f"The study `{name}`", name) for name in STUDIES)
    blocks = ", ".join(map(link, BLOCKS.values()))
    parts = [f"{HEAD}\n- **Studies:** {link('Every study')}, {studies}\n- **Blocks:** {blocks}\n"]
    for title, (base, listed) in tables().items():
        parts.append(f"## {title}\n")
        if base:
            keys = link(TITLES[base], TITLES[base])
            parts.append(f"It takes the keys under {keys}, and these.\n")
        lines = (f"| `{key}` | {default} | {meaning} |\n" for key, default, meaning in listed)
        parts.append("| Key | Default | Meaning |\n|---|---|---|\n" + "".join(lines))
    return "\n".join(parts).replace("|  |", "| |") + FOOT


def sections_within(kind):
    """Each settings class that is written out in the table of `kind`, as often as it is."""
    base = listed_base(kind.__mro__[1:])
    for name, field in kind.model_fields.items():
        section = section_in(field.annotation)[0]
        if section and section not in BLOCKS and not (base and name in base.model_fields):
            if not listed_base(section.__mro__):
                yield section
            yield from sections_within(section)


def test_the_reference_is_current():
    assert PAGE.read_text() == reference()


def test_every_key_is_explained_in_whole_sentences():
    meanings = {
        (title, row[0]): row[2] for title, (_, listed) in tables().items() for row in listed
    }
    assert [
        key for key, text in meanings.items() if not re.fullmatch(r"\S+( \S+){2,}\.", text)
    ] == []


def test_no_block_is_written_out_twice():
    kinds = {*TITLES, *(load_study(name, name).config for name in STUDIES)}
    counts = Counter(section for kind in kinds for section in sections_within(kind))
    assert [section for section, count in counts.items() if count > 1] == []
    assert reference().count("A system prompt, which is put before") == 1


def test_a_study_s_own_defaults_for_a_shared_key_are_shown():
    _, demo = tables()["The study `demo`"]
    assert '"route": "gradient"' in {key: default for key, default, _ in demo}["search"]


if __name__ == "__main__":
    PAGE.write_text(reference())
