"""ask: a team protocol on your own question."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sotlab.cli.models import model_config
from sotlab.cli.printing import printable, show
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.studies.asking import Outcome

_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_CRITERION = "an answer that is correct, complete and no longer than it needs to be"


def ask(
    question: Annotated[str, Argument(metavar="QUESTION", help="Or - to read it from stdin.")],
    protocol: Annotated[
        str, Option(metavar="P", help="independent, society, debate, or any other protocol.")
    ] = "independent",
    model: Annotated[
        list[str] | None,
        Option(metavar="M", help="A hub id, folder, URL or model file. Give several to mix them."),
    ] = None,
    agents: Annotated[
        int | None, Option(metavar="N", min=2, help="By default 3, or one for each model.")
    ] = None,
    criterion: Annotated[
        str | None, Option(metavar="TEXT", help="What the synthesis judges the answers by.")
    ] = None,
    perspective: Annotated[
        list[str] | None, Option(metavar="'NAME: ROLE'", help="society: give two or more.")
    ] = None,
    rounds: Annotated[
        int | None, Option(metavar="N", min=1, help="After the first answers.")
    ] = None,
    max_tokens: Annotated[int, Option(metavar="N", min=1, help="In one turn.")] = 512,
    seed: Annotated[int, Option(metavar="N", help="Another number gives other answers.")] = 0,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write the transcript, as Markdown or .json.")
    ] = None,
) -> None:
    """Put a question to several voices, and see how far they converge."""
    import asyncio

    from sotlab.engines.config import Sampling
    from sotlab.engines.sharing import SharedModels
    from sotlab.engines.speaker import Speaker
    from sotlab.runs.atomic import write_text
    from sotlab.runs.journal import Journal
    from sotlab.studies import asking

    question = (sys.stdin.read() if question == "-" else question).strip()
    if not question:
        raise UserError("The question is empty.")
    if save and save.is_dir():
        raise UserError(f"--save: {save} is a folder. Name a file.")
    names = model or [_MODEL]
    if len(names) > (size := agents or (len(names) if names[1:] else 3)):
        raise UserError(f"--agents is {size}, which leaves out some of the {len(names)} models.")
    if protocol == "society" and names[1:]:
        raise UserError("A society is voiced by one model. Give one --model.")
    played = asking.ALIASES.get(protocol, protocol)
    rules = _rules(played, {"rounds": rounds, "criterion": criterion, "perspectives": perspective})
    transcript = asking.Transcript(lambda text: print(printable(text), end="", flush=True))
    shared, sampling = SharedModels(), Sampling(temperature=0.7, max_tokens=max_tokens)
    with TemporaryDirectory(prefix="sotlab-") as folder, Journal(folder) as journal:
        speakers = {
            name: Speaker(shared.model(model_config(name, [])), journal, sampling, seed=seed)
            for name in names
        }
        seats = [names[seat % len(names)] for seat in range(size)]
        outcome = asyncio.run(asking.ask(question, played, speakers, seats, rules, transcript))
    ending = _ending(outcome, repeat_answer=outcome.answer not in transcript.turns[-1].text)
    show(ending)
    if save:
        turns = [{"heading": turn.heading, "text": turn.text} for turn in transcript.turns]
        record = {"question": question, "protocol": protocol, "turns": turns, **asdict(outcome)}
        parts = [
            f"# {question}",
            *("## {heading}\n\n{text}".format(**turn) for turn in turns),
            ending,
        ]
        as_json = save.suffix.lower() == ".json"
        write_text(save, (json.dumps(record, indent=2) if as_json else "\n\n".join(parts)) + "\n")


def _rules(protocol: str, options: dict[str, Any]) -> Any:
    from sotlab.runs.config import validate
    from sotlab.societies.catalogue import reads
    from sotlab.societies.rules import Rules

    given = {key: value for key, value in options.items() if value}
    for key in given.keys() - reads(protocol):
        raise UserError(
            f"This protocol has no use for --{key.replace('perspectives', 'perspective')}."
        )
    usual = {"criterion": _CRITERION, "synthesis": True}
    return validate(Rules, {k: v for k, v in usual.items() if k in reads(protocol)} | given, "ask")


def _ending(outcome: "Outcome", repeat_answer: bool) -> str:
    lines = [f"## Answer\n\n{outcome.answer}\n"] * repeat_answer + ["## Convergence\n"]
    if outcome.agreement:
        lines.append(
            "Words that two answers share, on average. This measures wording, not meaning."
        )
        lines += [f"- {point}: {share:.0%}" for point, share in outcome.agreement.items()]
    else:
        lines.append("Fewer than two voices spoke, so there is nothing to compare.")
    return "\n".join([*lines, *(f"\nNote: {note}" for note in outcome.notes)])
