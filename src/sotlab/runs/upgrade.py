"""All that sotlab knows of format 1. Each function gives what was stored in today's shape.

Nothing here writes. An old run's files are replaced only when it is resumed, which replays its
journal into a draft, like any run whose settings have changed.
"""

import base64
import gzip
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sotlab.runs.yaml_files import read_yaml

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


def new_name(study: Any, key: str) -> str:
    """Today's name of a dotted key, or of one inside a section that was renamed."""
    for old, new in _RENAMED_KEYS.get(str(study), {}).items():
        pattern = re.escape(old).replace(r"\*", "([^.]+)")
        if match := re.match(rf"{pattern}(?=\.|$)", key):
            key = new.replace("*", "{}").format(*match.groups()) + key[match.end() :]
    return key


def settings(stored: Tree) -> Tree:
    """A run's config.yaml."""
    tree, study = _copied(stored), stored.get("study")
    for old, new in _RENAMED_KEYS.get(str(study), {}).items():
        for names, value in list(_taken(tree, old.split("."))):
            waiting = iter(names)
            path = [s.replace("*", next(waiting)) if "*" in s else s for s in new.split(".")]
            _put(tree, path, value)
    if tree.get("sweep"):
        tree["sweep"] = {new_name(study, key): values for key, values in tree["sweep"].items()}
    if tree.get("needs"):
        tree["needs"] = {folder: settings(needed) for folder, needed in tree["needs"].items()}
    if study == "demo":
        _as_steering_study(tree)
    _name_units(tree)
    return tree


def fixed_settings(stored: Tree) -> Tree:
    """The settings that a manifest holds a run to. Under an old name, a change would pass."""
    fixed = {new_name(stored.get("study"), key): value for key, value in _copied(stored).items()}
    if stored.get("study") == "demo" and fixed.get("prompt", "") is None:
        fixed["prompt"] = _BARE_QUESTION
    _name_units(fixed)  # Lists of steerings are stored whole, and single ones by dotted key.
    for section in [key.removesuffix("unit") for key in fixed if key.endswith(".unit")]:
        steering = {key.removeprefix(section): value for key, value in fixed.items()}
        fixed[f"{section}unit"] = _unit_of(steering)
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
    if doses := steering.get("doses"):
        steering["doses"] = {selection.get("unit", "residual"): doses}
        selection["doses"] = [dose for dose in doses if dose > 0] or doses
    if candidates := demo.get("search", {}).get("candidates"):
        selection["features"] = candidates


def _name_units(value: Any) -> None:
    """Give each steering within the unit that its dose had by default."""
    if isinstance(value, dict) and (unit := _unit_of(value)):
        value["unit"] = unit
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _name_units(item)


def _unit_of(steering: Tree) -> Any:
    """Its unit, where today's default is another or there is none."""
    if steering.get("unit") or "dose" not in steering or steering.get("mode") == "ablate":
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


def table(study: str, name: str, stored: "pd.DataFrame") -> "pd.DataFrame":
    """A table that commands and other runs read, such as `steer` and a `trained` speaker."""
    if name == "selection" and study in ("steering", "demo") and "gate_name" not in stored:
        stored = stored.assign(gate_name="feature")
    if not {"problem", "model", "sample"} <= set(stored.columns):
        return stored
    if study != "emergence":  # `model` held the arm.
        return stored if "arm" in stored else stored.rename(columns={"model": "arm"})
    # `sample` held the step of a policy, which is named MODEL/ARM/SEED. Imported runs have none.
    if not stored["model"].str.fullmatch(r".+/.+/\d+").all():
        return stored
    if "step" in stored:
        return stored.assign(sample=0)
    return stored.rename(columns={"sample": "step"})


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
            view |= {"kind": "viewer", "labels": labels, "entries": _numbered_twins(entries)}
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


def _numbered_twins(entries: list[Tree]) -> list[Tree]:
    """A link names an entry by its id, so no two may share one."""
    seen: Counter[str] = Counter()
    for entry in entries:
        seen[entry["id"]] += 1
        if seen[entry["id"]] > 1:
            entry["id"] += f" ({seen[entry['id']]})"
    return entries
