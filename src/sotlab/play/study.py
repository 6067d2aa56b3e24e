"""A setting as an experiment file of the study `steering`, with the files that it reads."""

import itertools
import json
import shlex
import textwrap
from pathlib import Path
from typing import Any

import yaml

from sotlab.engines.steering import Probe
from sotlab.errors import UserError
from sotlab.play.backend import Backend
from sotlab.play.directions import Sum
from sotlab.play.settings import Setting, StudyRequest
from sotlab.play.subject import Subject, at_commit
from sotlab.runs.atomic import write_text
from sotlab.runs.config import Tree, merge, validate
from sotlab.studies.steering.config import SteeringStudyConfig
from sotlab.vectors.about import About
from sotlab.vectors.layered import Vectors

_PROBLEMS = 100
_SET_ASIDE = 2  # Problems on which the study measures the plain model, before the test.
_FEWEST_PROMPTS = 6
_AS_IN_THE_RUN = {"seed", "checkpoints", "think_marks", "codebook", "metrics"}
_HEADING = (
    "A setting from `sotlab play`, against the unsteered model, and against a random direction of "
    "the same length that is new for each problem. The saved vector holds the doses, so a raw dose "
    "of 1 is the setting itself."
)


def write_study(
    request: StudyRequest, added: Sum, subject: Subject, backend: Backend, home: Path
) -> dict[str, Any]:
    """Write the experiment into a new folder, since the user may have edited an earlier one."""
    folders = (home.absolute() / f"study-{number}" for number in itertools.count(1))
    folder, files = next(path for path in folders if not path.exists()), dict[str, str]()
    tree = _repeating(request.setting, subject, backend)
    tree = merge(merge(tree, _from_the_run(request, subject)), _outcome_and_problems(request))
    tree["direction"]["vector"] = str(vector_path := folder / "setting.safetensors")
    probe = added.steering.when
    if isinstance(probe, Probe):
        tree["steering"]["when"] = {"vector": str(folder / "when.safetensors")}
    if request.problems == "own":
        tree["problems"]["own"]["source"] = str(folder / "prompts.jsonl")
        rows = (json.dumps({"question": text}, ensure_ascii=False) for text in request.prompts)
        files["prompts.jsonl"] = "".join(f"{row}\n" for row in rows)
    if "organism" in tree:
        del tree["model"]
    elif backend.takes_raw_text:
        tree["model"]["chat_template"] = str(folder / "raw.jinja")
        files["raw.jinja"] = _raw_template(backend)
    validate(SteeringStudyConfig, tree, "The study")
    files["study.yaml"] = _as_yaml(" ".join([_HEADING, *added.parts]), tree)
    folder.mkdir(parents=True)
    about = About(model=backend.name, method=" ".join(added.parts))
    Vectors({added.steering.layer: added.steering.vector}, about).save(vector_path)
    if isinstance(probe, Probe):
        Vectors.of_gate(probe).save(folder / "when.safetensors")
    for name, contents in files.items():
        write_text(folder / name, contents)
    command = ["sotlab", "run", str(folder / "study.yaml"), "--out", str(folder / "run")]
    needs_weights = f"Beside the server, the study needs to load {backend.name} where it runs."
    return {
        "yaml": files["study.yaml"],
        "command": shlex.join(command),
        "notice": "" if backend.reader else needs_weights,
    }


def _repeating(setting: Setting, subject: Subject, backend: Backend) -> Tree:
    """The keys that repeat the setting. With one layer, dose and gate, nothing is searched."""
    sampling = setting.sampling(subject.sampling)
    return {
        "study": "steering",
        "model": _model(subject, backend),
        "sampling": sampling.model_dump(include={"temperature", "max_tokens"})
        | sampling.model_dump(exclude_defaults=True),
        **({"system": setting.system} if setting.system else {}),
        "direction": {"layers": [setting.layer]},
        "selection": {"doses": [1], "unit": "raw", "problems": _SET_ASIDE},
        "steering": setting.gate.model_dump(mode="json", exclude_none=True)
        | {"doses": {"residual": []}, "controls": []},
    }


def _model(subject: Subject, backend: Backend) -> Tree:
    config = at_commit(subject.model, backend.fingerprint)
    tree = config.model_dump(mode="json", exclude_defaults=True)
    if config.url:  # The study reads the weights too, which it finds by the server's own name.
        return merge(tree, {"name": backend.name, "engine": {"url": config.url}})
    if Path(config.name).is_dir():
        tree["name"] = str(Path(config.name).absolute())
    return tree


def _from_the_run(request: StudyRequest, subject: Subject) -> Tree:
    """The keys that the study takes over from the run on which the playground was opened."""
    if request.problems == "run" and not subject.has_problems:
        raise UserError("Only a run of the study `steering` has problems to test on again.")
    if (study := subject.study) is None:
        return {}

    def dumped(keys: Any) -> Tree:
        return study.model_dump(mode="json", include=keys, exclude_defaults=True)

    tree = dumped(_AS_IN_THE_RUN)
    if not request.words:
        target = dumped({"search": {"markers", "anywhere", "label"}})
        tree |= target if target.get("search") else {}
    if study.steered_organism:
        if request.problems != "run":
            raise UserError("The organism knows only its own puzzles. Choose the run's problems.")
        tree["organism"] = study.steered_organism.model_dump(mode="json", exclude_defaults=True)
    if request.problems == "run":
        # The same split, so that no problem that found the direction also tests it.
        tree |= dumped({"problems", "prompt", "own_problems"})
        tree["selection"] = {"problems": study.selection.problems}
    return tree


def _outcome_and_problems(request: StudyRequest) -> Tree:
    tree: Tree = {}
    if request.words:
        tree["search"] = {"markers": list(request.words), "anywhere": True}
    if request.problems == "own":
        if (count := len(set(request.prompts))) < _FEWEST_PROMPTS:
            raise UserError(
                f"There are {count} different prompts. Give at least {_FEWEST_PROMPTS}, one on "
                "each line. Thirty or more give a useful interval."
            )
        tree["problems"] = {"own": {"count": count}}
    elif request.problems != "run":
        tree["problems"] = {request.problems: {"count": _PROBLEMS}}
    return tree


def _raw_template(backend: Backend) -> str:
    """A chat template that gives a message the very tokens of its raw text."""
    if backend.reader is None or backend.model.config.url:
        raise UserError(
            f"A study sends chat messages, and {backend.name} has no chat template. Give "
            "chat_template=plain to `sotlab serve`, and model.chat_template=plain to `sotlab play`."
        )
    tokenizer = backend.reader.chat.tokenizer
    adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return ("{{ bos_token }}" if adds_bos else "") + "{{ messages[-1].content }}"


def _as_yaml(comment: str, tree: Tree) -> str:
    lines = textwrap.wrap(comment, 94, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines) + yaml.safe_dump(
        tree, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100
    )
