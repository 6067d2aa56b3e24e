"""docs/config.md is made from the config classes. Run this file to write it again."""

import json
import re
from collections import Counter
from dataclasses import dataclass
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
from sotlab.cluster.config import Cluster, Resources
from sotlab.features.config import SaeConfig
from sotlab.plan.config import StudyConfig
from sotlab.plan.features.config import FeatureStudyConfig
from sotlab.plan.gates import WhenConfig
from sotlab.plan.loading import STUDIES, load_study
from sotlab.studies.emergence.config import TaskConfig as RlTaskConfig
from sotlab.studies.interaction_tax.config import TaskConfig as OptimisationConfig
from sotlab.tasks.benchmarks.sampling import BenchmarkConfig, ProblemSource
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

This page lists every key of an experiment file, with its default in brackets if it has one.
A dotted key such as `rl.steps` is nested in YAML, and [can be overridden](runs.md#config) as
`rl.steps=100`. `NAME` stands for a name that you choose.

A key that is a link holds the block of keys that it leads to, and its default shows only what
differs from that block's. `model: NAME` is short for `model: {name: NAME}`. `sotlab serve` and
`sotlab doctor` take a model's keys.
"""
FOOT = """
This page is generated from the config classes by `python tests/studies/test_config_reference.py`.
"""
EMPTY = (None, "", [], {})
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
    ProblemSource: "A source of problems",
    BenchmarkConfig: "A benchmark",
    OptimisationConfig: "An optimisation task",
    RlTaskConfig: "An RL task",
    RlConfig: "Training with RL",
    EvaluationConfig: "Held-out tests",
    Retention: "What RL keeps",
    Hardware: "Hardware for training",
    Lora: "A LoRA adapter",
    PretrainingConfig: "Pretraining the organism",
    Cluster: "A cluster file",
    Resources: "What a job asks for",
}
STUDY_BASES = {StudyConfig: "Every study", FeatureStudyConfig: "Studies that find a feature"}
# The demo takes the keys of `steering`.
TITLES = BLOCKS | STUDY_BASES | {load_study("steering", "").config: "The study `steering`"}


@dataclass(frozen=True)
class Key:
    name: str
    default: str
    """As it is printed. An empty default is not."""
    meaning: str
    block: type | None
    """The settings class whose keys it holds, if that has a section."""

    def line(self):
        name = link(TITLES[self.block], f"`{self.name}`") if self.block else f"`{self.name}`"
        default = f" ({self.default})" if self.default else ""
        meaning = f": {self.meaning}" if self.meaning else ""
        return f"- {name}{default}{meaning}"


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
    """The first of them that has a section."""
    return next((kind for kind in classes if kind in TITLES), None)


def listed_bases(kind):
    """The nearest of its base classes that have a section. Between them they list the rest."""
    bases = [base for base in kind.__mro__[1:] if base in TITLES]
    return [base for base in bases if not any(base in other.__mro__[1:] for other in bases)]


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


def default_text(default, annotation, block):
    if not isinstance(default, BaseModel):
        return "" if changes(default) in EMPTY else code(changes(default))
    # A section that is no block is followed by its keys, each with its default.
    changed = changes(default, block) if block else {}
    can_be_turned_off = type(None) in get_args(annotation)
    return code(changed) if changed or can_be_turned_off else ""


def keys_of(kind, prefix="", defaults=None, bases=()):
    """Each key of `kind`, but for those that `bases` list."""
    for name, field in kind.model_fields.items():
        if any(name in base.model_fields for base in bases):
            continue
        default = getattr(defaults, name) if isinstance(defaults, BaseModel) else field.default
        meaning = " ".join((field.description or "").split())
        section, by_name = section_in(field.annotation)
        block = listed_base(section.__mro__) if section else None
        is_required = field.is_required() and not isinstance(defaults, BaseModel)
        shown = "required" if is_required else default_text(default, field.annotation, block)
        if meaning or block or not section:
            yield Key(prefix + name, shown, meaning, block)
        if section:
            inner = f"{prefix}{name}.NAME." if by_name else f"{prefix}{name}."
            yield from keys_of(section, inner, default, [block] if block else [])


def other_defaults(kind):
    """The keys that `kind` takes from a listed base with another default, and that default."""
    return {
        name: code(changes(kind.model_fields[name].default))
        for base in listed_bases(kind)
        for name, field in base.model_fields.items()
        if kind.model_fields[name].default != field.default
    }


def sections():
    """The settings class of each section, by its title."""
    studies = {load_study(name, name).config: f"The study `{name}`" for name in STUDIES}
    return {title: kind for kind, title in (STUDY_BASES | studies | BLOCKS).items()}


def section_text(title, kind):
    bases = listed_bases(kind)
    paragraphs = [f"## {title}"]
    # The head of the page says once that every study has the keys of StudyConfig.
    if links := [link(TITLES[base]) for base in bases if base is not StudyConfig]:
        paragraphs.append(f"It also takes the keys of {' and '.join(links)}.")
    if defaults := other_defaults(kind):
        listed = ", ".join(f"`{name}` ({default})" for name, default in defaults.items())
        paragraphs.append(f"These have other defaults here: {listed}.")
    paragraphs.append("\n".join(key.line() for key in keys_of(kind, bases=bases)))
    return "\n\n".join(paragraphs) + "\n"


def reference():
    studies = ", ".join(link(f"The study `{name}`", name) for name in STUDIES)
    contents = f"All the studies take the keys of {link('Every study')}: {studies}.\n"
    texts = [section_text(title, kind) for title, kind in sections().items()]
    return "\n".join([HEAD, contents, *texts]) + FOOT


def sections_within(kind):
    """Each settings class that is written out in the section of `kind`, as often as it is."""
    inherited = {name for base in listed_bases(kind) for name in base.model_fields}
    for name, field in kind.model_fields.items():
        section = section_in(field.annotation)[0]
        if section and section not in BLOCKS and name not in inherited:
            if not listed_base(section.__mro__):
                yield section
            yield from sections_within(section)


def test_the_reference_is_current():
    assert PAGE.read_text() == reference()


def test_every_key_is_explained_in_whole_sentences():
    keys = [key for kind in sections().values() for key in keys_of(kind, bases=listed_bases(kind))]
    explained_here = [key for key in keys if key.meaning or not key.block]
    sentences = re.compile(r"\S+( \S+){2,}\.")
    assert [key.name for key in explained_here if not sentences.fullmatch(key.meaning)] == []


def test_no_block_is_written_out_twice():
    kinds = {*TITLES, *(load_study(name, name).config for name in STUDIES)}
    counts = Counter(section for kind in kinds for section in sections_within(kind))
    assert [section for section, count in counts.items() if count > 1] == []
    assert reference().count("A system prompt, which is put before") == 1


def test_a_study_s_own_defaults_for_a_shared_key_are_shown():
    assert '"route": "gradient"' in other_defaults(sections()["The study `demo`"])["search"]


def test_a_default_of_zero_or_false_is_shown():
    assert "- `seed` (`0`): " in reference()
    assert "- `smoke` (`false`): " in reference()


if __name__ == "__main__":
    PAGE.write_text(reference())
