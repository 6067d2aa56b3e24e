"""All that sotlab knows of format 1. Each function gives what was stored in today's shape.

Nothing here writes. An old run's files are replaced only when it is resumed, which replays its
journal into a draft, like any run whose settings have changed.
"""

import base64
import gzip
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sotlab.runs.yaml_files import read_yaml
from sotlab.text.names import Numbering

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2

Tree = dict[str, Any]


def is_outdated(folder: Path) -> bool:
    """Whether the folder holds a run of format 1."""
    try:
        return bool(json.loads((folder / "manifest.json").read_bytes())["format_version"] == 1)
    except (OSError, ValueError, LookupError, TypeError):
        return False  # It is no run folder, as whatever reads its manifest will say.


def _copied(value: Any) -> Any:
    """A deep copy that shares no part with itself, as YAML's aliases do."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else value


# ---- Settings

_RENAMED_KEYS: dict[str, dict[str, str]] = {
    "demo": {
        "puzzles": "problems.countdown",
        "steering.prompt": "prompt",
        "steering.unit": "selection.unit",
        "organism.grpo": "rl",
    },
    "traces": {"pairs.*.reasoning": "pairs.*.arm", "pairs.*.instruct": "pairs.*.control"},
    "war-room": {
        "imports.*": "imported.*.path",
        "imports": "imported",
        "published_cosines.*": "published.cosine: *",
        "published_cosines": "published",
    },
}
"""By study, each old key with its new name. `*` stands for a name that the user chose."""
_BARE_QUESTION = "{question}"
_IN_EVERY_STEERING = {"run", "vector", "layer", "dose", "unit", "mode", "tokens"}
_STEERING_KEYS = _IN_EVERY_STEERING.union(
    ["feature", "sae", "first_layer", "key", "alone", "only_at", "window", "instead", "draw"]
)


def new_name(study: Any, key: str) -> str:
    """Today's name of a dotted key, or of one inside a section that was renamed."""
    for old, new in _RENAMED_KEYS.get(str(study), {}).items():
        pattern = re.escape(old).replace(r"\*", "([^.]+)")
        if match := re.match(rf"{pattern}(?=\.|$)", key):
            key = new.replace("*", "{}").format(*match.groups()) + key[match.end() :]
    return key


def settings(stored: Tree, *, has_defaults: bool = True) -> Tree:
    """A run's config.yaml. A sweep, and an experiment under `needs`, are stored as written."""
    tree, study = _copied(stored), stored.get("study")
    for old, new in _RENAMED_KEYS.get(str(study), {}).items():
        for names, value in list(_taken(tree, old.split("."))):
            waiting = iter(names)
            path = [s.replace("*", next(waiting)) if "*" in s else s for s in new.split(".")]
            _put(tree, path, value)
    if tree.get("sweep"):
        tree["sweep"] = {new_name(study, key): values for key, values in tree["sweep"].items()}
        _spell_out_swept_steerings(tree)
        has_defaults = False
    for folder, needed in (tree.get("needs") or {}).items():
        tree["needs"][folder] = settings(needed, has_defaults=False)
    if study == "demo":
        _as_steering_study(tree)
    if study == "steering" and tree.get("direction"):
        tree.setdefault("selection", {}).setdefault("unit", "residual")
    _spell_out_steerings(tree, has_defaults)
    return tree


def fixed_settings(stored: Tree) -> Tree:
    """The settings that a manifest holds a run to. Under an old name, a change would pass."""
    fixed = {new_name(stored.get("study"), key): value for key, value in _copied(stored).items()}
    if stored.get("study") == "demo" and fixed.get("prompt", "") is None:
        fixed["prompt"] = _BARE_QUESTION
    # Lists of steerings are stored whole, and single ones by dotted key.
    _spell_out_steerings(fixed)
    for section in [key.removesuffix("unit") for key in fixed if key.endswith(".unit")]:
        steering = {key.removeprefix(section): value for key, value in fixed.items()}
        if "dose" in steering or "mode" in steering:
            # A key that is swept is left out, so a missing `vector` is one of several files.
            fixed[f"{section}unit"] = _unit_of({"vector": True} | steering)
    return fixed


def _as_steering_study(demo: Tree) -> None:
    """Spell out what the demo worked out from its keys, in those of the study `steering`."""
    selection, steering = demo.setdefault("selection", {}), demo.setdefault("steering", {})
    if demo.get("prompt", "") is None:
        demo["prompt"] = _BARE_QUESTION
    puzzles = demo.get("problems", {}).get("countdown", {})
    if "count" in puzzles:  # It left out those that choose the feature.
        selection["problems"] = min(8, puzzles["count"])
        puzzles["count"] += selection["problems"]
    if counts := (demo.get("sweep") or {}).get("problems.countdown.count"):
        selection["problems"] = min(8, *counts)
        counts[:] = [count + selection["problems"] for count in counts]
    if doses := steering.get("doses"):
        steering["doses"] = {selection.get("unit", "residual"): doses}
        selection["doses"] = [dose for dose in doses if dose > 0] or doses
    if candidates := demo.get("search", {}).get("candidates"):
        selection["features"] = candidates


def _spell_out_steerings(value: Any, has_defaults: bool = True) -> None:
    """Give each steering within the settings that it had by default, where today's differ."""
    if isinstance(value, dict):
        # A user's study may have a `vector` and a `dose` of its own, and then takes no `unit`.
        keys = value.keys()
        if keys >= _IN_EVERY_STEERING if has_defaults else keys <= _STEERING_KEYS:
            value |= _old_defaults(value)
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _spell_out_steerings(item, has_defaults)


def _spell_out_swept_steerings(tree: Tree) -> None:
    """The same for a steering that is whole only at a point, as in a sweep of its dose."""
    swept: dict[str, Tree] = {}
    for key, values in tree["sweep"].items():
        section, _, last = key.rpartition(".")
        swept.setdefault(section, {})[last] = values[0]
    for section, first_point in swept.items():
        written: Any = tree
        for name in section.split("."):
            written = written.get(name, {}) if isinstance(written, dict) else None
        is_section = section and isinstance(written, dict)
        if is_section and (steering := written | first_point).keys() <= _STEERING_KEYS:
            for key, default in _old_defaults(steering).items():
                _put(tree, [*section.split("."), key], default)


def _old_defaults(steering: Tree) -> Tree:
    """Its unit and its gate, where it leaves them out and today's default is another or none."""
    if "dose" not in steering:  # It is a probe, or a direction.
        return {}
    defaults = {"unit": unit} if (unit := _unit_of(steering)) else {}
    if steering.get("run") and "tokens" not in steering:
        defaults["tokens"] = "generated"
    return defaults


def _unit_of(steering: Tree) -> Any:
    if steering.get("unit") or steering.get("mode") == "ablate":
        return steering.get("unit")
    if steering.get("vector"):
        return "raw"
    if steering.get("run") and (config := Path(steering["run"], "config.yaml")).is_file():
        source = read_yaml(config)
        chosen_in = (source.get("selection") or source.get("steering") or {}).get("unit")
        if chosen_in not in (None, "residual"):
            return "residual"
    return None


def _taken(tree: Any, path: Sequence[str]) -> Iterator[tuple[list[str], Any]]:
    """Remove each value at the path, and yield it with the names that stood for `*`."""
    if not isinstance(tree, dict):
        return
    step, *rest = path
    for key in [key for key in tree if step in ("*", key)]:
        names = [key] if step == "*" else []
        if rest:
            for inner_names, value in _taken(tree[key], rest):
                yield names + inner_names, value
        else:
            yield names, tree.pop(key)


def _put(tree: Tree, path: Sequence[str], value: Any) -> None:
    *sections, last = path
    for section in sections:
        tree = tree.setdefault(section, {})
    is_section = isinstance(value, dict) and isinstance(tree.get(last), dict)
    tree[last] = tree[last] | value if is_section else value


# ---- Tables


def table_name(study: str, name: str) -> str:
    """The name under which one of today's tables was stored."""
    # The demo's `traces` were those of a comparison of prompts, which it no longer makes.
    return "steered" if (study, name) == ("demo", "traces") else name


def table(study: str, name: str, stored: "pd.DataFrame") -> "pd.DataFrame":
    """A table that commands and other runs read, such as `steer` and a `trained` speaker."""
    if study in ("steering", "demo"):
        if name == "selection" and "gate_name" not in stored:
            stored = stored.assign(gate_name="feature")
        if name in ("fluency", "replays"):
            stored = stored.assign(sample=0)
    if not {"problem", "model", "sample"} <= set(stored.columns):
        return stored
    if study != "emergence":  # `model` held the arm.
        return stored if "arm" in stored else stored.rename(columns={"model": "arm"})
    # `sample` held the step of a policy, which is named MODEL/ARM/SEED. Imported runs have none.
    if not stored["model"].str.fullmatch(r".+/.+/\d+").all():
        return stored
    if "step" in stored:
        return stored.assign(sample=0, steered=False)
    return stored.rename(columns={"sample": "step"}).assign(steered=False)


# ---- The report's views

_NO_DEFINITION = "This report stored no definition. Resume the run to add it."


def page(stored: Tree, shelf_folder: Path) -> Tree:
    """views.json, with each of three older kinds of transcript view as a viewer."""
    tree = _copied(stored)
    for section in tree["sections"]:
        for view in section.get("views", ()):
            match view["kind"]:
                case "transcripts":
                    entries = list(map(_exchange_entry, view.pop("exchanges")))
                    view["labels"] = _highlighted_labels(entries)
                case "replay":
                    entries = list(map(_game_entry, view.pop("games")))
                case "browser":
                    problems = view.pop("problems")
                    for shelf in view.pop("shelves", ()):
                        problems += _shelved(shelf_folder / f"{shelf['name']}.js", section)
                    entries = list(map(_problem_entry, problems))
                    traces = (trace for problem in problems for trace in problem["traces"])
                    view["judges"] = list({j: None for t in traces for j in t["highlights"]})
                case _:
                    continue
            labels = dict.fromkeys(view.get("labels", ()), _NO_DEFINITION)
            # A link names an entry by its id, so no two may share one.
            ids = Numbering()
            entries = [entry | {"id": ids.unique(entry["id"])} for entry in entries]
            view |= {"kind": "viewer", "labels": labels, "entries": entries}
    return tree


def _exchange_entry(exchange: Tree) -> Tree:
    transcripts = []
    for turn in exchange["turns"]:
        spans = [(span["start"], span["end"], span["label"]) for span in turn["highlights"]]
        messages = [{"text": turn["text"], "spans": spans}]
        transcripts.append({"name": turn["heading"], "note": turn["note"], "messages": messages})
    return {"id": exchange["prompt"][:80], "prompt": exchange["prompt"], "transcripts": transcripts}


def _highlighted_labels(entries: Sequence[Tree]) -> list[str]:
    messages = (turn["messages"][0] for entry in entries for turn in entry["transcripts"])
    return sorted({label for message in messages for _, _, label in message["spans"]})


def _game_entry(game: Tree) -> Tree:
    messages, walked = [], 0
    for number, step in enumerate(game["steps"], 1):
        # A step held the whole route so far, and a message holds only its new cells.
        moves, walked = step["cells"][walked:], len(step["cells"])
        heading = f"{number}. {step['author']}"
        messages.append({"heading": heading, "text": step["text"], "moves": moves})
    transcript = {
        "name": game["title"],
        "note": game["ending"],
        "messages": messages,
        "maps": list(game["maps"].items()),
    }
    return {"id": game["title"], "transcripts": [transcript]}


def _problem_entry(problem: Tree) -> Tree:
    transcripts = [
        {
            "name": trace["model"],
            "note": trace["note"],
            "correct": trace["correct"],
            "messages": [{"text": trace["text"], "judged": trace["highlights"]}],
        }
        for trace in problem["traces"]
    ]
    return {
        "id": problem["id"],
        "prompt": problem["question"],
        "facets": {"Source": problem["group"]},
        "transcripts": transcripts,
    }


def _shelved(path: Path, section: Tree) -> list[Tree]:
    """The problems in a file beside the report. If it is lost, the section says so."""
    try:
        packed = path.read_text(encoding="ascii").split('"')[1]
        return list(json.loads(gzip.decompress(base64.b64decode(packed))))
    except (OSError, ValueError, IndexError, EOFError, zlib.error):
        section.setdefault("warnings", []).append(
            f"{path.parent.name}/{path.name} is missing or damaged, so its traces are not shown. "
            "Resume the run to show them."
        )
        return []
