"""Telling a changed experiment from another one, where the keys' roles cannot."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sotlab.engines.config import ModelConfig, Sampling
from sotlab.errors import UserError
from sotlab.judging.config import JudgeConfig
from sotlab.plan.config import StudyConfig
from sotlab.runs.folder import Run
from sotlab.runs.identity import refuse_changes, wherever
from sotlab.runs.inputs import input_digests
from sotlab.runs.plugins import plugin_file
from sotlab.runs.settings import Role, keys_with_roles


def check_same_experiment(run: Run, config: StudyConfig) -> None:
    """Refuse a config that would put another experiment in the place of the run's."""
    _check_subjects(run, config)
    _check_user_study(run, config)


def _check_subjects(run: Run, config: StudyConfig) -> None:
    """Subjects may be added and removed, but an experiment with none in common is another."""
    if not (run.published.summary.exists() and run.published.config.exists()):
        return
    stored = run.published.settings()
    before = _subjects(stored, run.published.manifest().inputs)
    now = _subjects(run.settings(config), run.identity(config).inputs)
    if before and now and not before & now and stored.get("study") == config.study:
        raise UserError(
            f"{run.path} holds the findings of another experiment: it has no model, speaker or "
            "imported file in common with this one. Choose another --out."
        )


def _subjects(tree: Mapping[str, Any], digests: Mapping[str, str]) -> set[str]:
    """What it studies: speakers by name, and models and imported files also by their contents."""
    sections = {key: value for key, value in tree.items() if isinstance(value, dict)}
    speakers = {f"speakers.{name}" for name in sections.get("speakers", ())}
    models = {
        str(Path(model.get("name", "") if isinstance(model, dict) else str(model)))
        for model in sections.get("models", {}).values()
    }
    values = (value for _, value in _leaves(sections.get("imported", {}), ""))
    files = {str(Path(value)) for value in values if isinstance(value, str)} & digests.keys()
    return speakers | models | files | {digests[path] for path in (models | files) & digests.keys()}


def _check_user_study(run: Run, config: StudyConfig) -> None:
    """Refuse another study of the same name, and other sampling or models under the same keys."""
    file, is_finished = plugin_file(config.study), run.published.summary.exists()
    earlier = run.published if is_finished else run.latest().results
    if not (file and earlier.config.exists() and (is_finished or run.journal.has_results())):
        return
    stored, manifest = earlier.settings(), earlier.manifest()
    if not (old_file := plugin_file(str(stored.get("study")))):
        return
    places = manifest.study_places or study_places(run, old_file)
    has_moved = not set(places) & set(study_places(run, file))
    contents = input_digests([], [file]).get(str(file))
    if has_moved and manifest.inputs.get(str(old_file), contents) != contents:
        raise UserError(
            f"{run.path} holds a run of the study {places[0]}, and {file} is another file with "
            "other contents. Choose another --out. If you moved the study, run it once unedited."
        )
    # Until there are findings, a model's name may be a mistake that has yet to be mended.
    kinds = (Sampling, ModelConfig) if is_finished else (Sampling,)
    swept = tuple(f"{key}." for key in (*config.sweep, *(stored.get("sweep") or ())))
    now = {
        key: wherever(value)
        for name, section in _sections(config, "", kinds)
        for key, role, value in keys_with_roles(section, name, Role.FIXED)
        if role is Role.FIXED and not f"{key}.".startswith(swept)
    }
    refuse_changes({key: wherever(value) for key, value in _leaves(stored, "")}, now, run.path)


def study_places(run: Run, file: Path) -> list[str]:
    """Its absolute path, and its path from the run folder, which holds if both are moved."""
    return [str(file.resolve()), os.path.relpath(file.resolve(), run.path.resolve())]


def _sections(value: Any, key: str, kinds: tuple[type, ...]) -> Iterator[tuple[str, Any]]:
    """The sections of those kinds, but for a judge's and those that the study gives a role."""
    if isinstance(value, kinds):
        yield key, value
    elif isinstance(value, BaseModel) and not isinstance(value, JudgeConfig):
        for name, field in type(value).model_fields.items():
            if not any(isinstance(mark, Role) for mark in field.metadata):
                yield from _sections(getattr(value, name), f"{key}{name}.", kinds)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from _sections(item, f"{key}{name}.", kinds)


def _leaves(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        yield f"{prefix}{name}", value
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
