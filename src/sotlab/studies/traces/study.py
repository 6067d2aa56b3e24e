"""Generate or import traces, judge them, and compare reasoning with instruct models."""

from functools import cache
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.judging.codebook import load_codebook
from sotlab.judging.personality import DIVERSITIES
from sotlab.runs.folder import Run
from sotlab.studies.judging import CHARS_PER_TOKEN, Workload, judge_stage, vote_stage
from sotlab.studies.study import Analysis, Part, Study
from sotlab.studies.traces import corpus
from sotlab.studies.traces.agreement import compare_judges
from sotlab.studies.traces.browsing import browse
from sotlab.studies.traces.config import TracesConfig
from sotlab.studies.traces.importing import Imported, read_imported
from sotlab.studies.traces.measures import Judged
from sotlab.studies.traces.sections import analyse_judge
from sotlab.tasks.benchmarks.sampling import most_problems


def _parts(config: TracesConfig, run: Run) -> list[Part]:
    codebook = load_codebook(config.codebook)
    known = [*codebook.labels, *DIVERSITIES]
    for name, pair in config.pairs.items():
        for key in sorted(pair.published.keys() - known):
            raise UserError(f"pairs.{name}.published: unknown key {key!r}. {suggest(key, known)}")
    imported = read_imported(config.imported, config.most_imported, config.seed)
    load = _workload(config, imported)

    @cache
    def judged(name: str) -> Judged:
        return Judged.read(run, name, config.judges[name], codebook)

    def judge_part(name: str) -> Part:
        own = config.judges[name]
        if own.voters:
            stage = vote_stage(name, own, run)
        else:
            stage = judge_stage(name, own, codebook, run, config.seed, load)
        personas = _finds_personas(config, name)
        return Part([stage], lambda: analyse_judge(judged(name), config.pairs, run, personas))

    def closing() -> list[Analysis]:
        judges = [judged(name) for name in config.judges]
        compared = [compare_judges(judges, config.pairs, run)] if len(judges) > 1 else []
        return [*compared, browse(config, judges, run)]

    return [corpus.part(config, run, imported), *map(judge_part, config.judges), Part([], closing)]


def _finds_personas(config: TracesConfig, name: str) -> bool:
    judge = config.judges[name]
    able = sum(_finds_personas(config, voter) for voter in judge.voters)
    return 2 * able > len(judge.voters) if judge.voters else judge.kind == "llm" and judge.personas


def _workload(config: TracesConfig, imported: list[Imported]) -> Workload:
    problems = most_problems(config.problems)
    generated = [
        (problems * config.samples, (own.sampling or config.sampling).max_tokens * CHARS_PER_TOKEN)
        for own in config.speakers.values()
    ]
    return Workload(
        problems + len({item.problem for item in imported}),
        generated + [(1, len(item.text)) for item in imported],
    )


def _smoke(config: TracesConfig) -> dict[str, Any]:
    short, verdict = {"sampling": {"max_tokens": 8}}, {"sampling": {"max_tokens": 48}}
    return short | {
        "speakers": {name: short for name, own in config.speakers.items() if own.sampling},
        "samples": 1,
        "problems": {name: {"count": 1} for name in config.problems},
        "most_imported": 6,
        "judges": {name: verdict if own.model else {} for name, own in config.judges.items()},
    }


def _planned(config: TracesConfig) -> list[str]:
    judge, labels = next(iter(config.judges)), load_codebook(config.codebook)
    main = labels.group("conversational") or list(labels.labels)
    return [f"{judge}.{pair}.prevalence.{label}" for pair in config.pairs for label in main]


TRACES = Study(
    "Do reasoning models converse with themselves?", TracesConfig, _parts, _smoke, _planned
)
