"""ask: a team protocol on your own question."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sotlab.cli.models import speaker_config
from sotlab.cli.printing import printable, show
from sotlab.errors import UserError

if TYPE_CHECKING:
    from sotlab.api.asking import Outcome
    from sotlab.engines.calls import Reply
    from sotlab.engines.speaker import Speaker
    from sotlab.runs.outputs import Output

_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_CRITERION = "an answer that is correct, complete and no longer than it needs to be"


def ask(
    question: Annotated[str, Argument(metavar="QUESTION", help="For norm, the draft. - is stdin.")],
    protocol: Annotated[
        str, Option(metavar="P", help="moa, exchange, society, norm, or any other.")
    ] = "moa",
    model: Annotated[
        list[str] | None,
        Option(
            metavar="M", help="A hub id, folder, URL, model file or speaker file. Give several."
        ),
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
    stop: Annotated[
        str | None,
        Option(metavar="WHEN", help="society: end early, at consensus or at no_risk."),
    ] = None,
    review: Annotated[
        bool, Option("--review", help="society: say who dominated and what was passed over.")
    ] = False,
    accepted: Annotated[
        list[Path] | None, Option(metavar="FILE", help="norm: messages that the group took.")
    ] = None,
    rejected: Annotated[
        list[Path] | None, Option(metavar="FILE", help="norm: messages that it ignored.")
    ] = None,
    max_tokens: Annotated[int, Option(metavar="N", min=1, help="In one turn.")] = 512,
    seed: Annotated[int, Option(metavar="N", help="Another number gives other answers.")] = 0,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Write the transcript, as Markdown or .json.")
    ] = None,
    thinking_budget: Annotated[
        int | None, Option(metavar="N", min=1, help="Close a think block after so many tokens.")
    ] = None,
) -> None:
    """Put a question to several voices, and see how far they converge.

    The default model runs on a laptop, and is too small for its answers to be trusted. The output
    ends with the share of words that two answers have in common in each round, which measures
    wording and not meaning.

    With --stop, the model is asked after each round whether its voices agree, or have dealt with
    every risk. Voices that agree can all be wrong. For norm, give each accepted message an author
    if you can, so that one author's habits are not taken for the rule.
    """
    question = (sys.stdin.read() if question == "-" else question).strip()
    if not question:
        raise UserError("The question is empty.")
    if save and save.is_dir():
        raise UserError(f"--save: {save} is a folder. Name a file.")
    if protocol == "independent":
        raise UserError("--protocol independent is called moa.")
    names = model or [_MODEL]
    if protocol in ("society", "norm") and (len(names) > 1 or agents):
        raise UserError(f"{protocol} is played by one model. Give one --model, and no --agents.")
    if (stop or review) and protocol != "society":
        raise UserError(f"--{'stop' if stop else 'review'} goes with --protocol society.")
    options = {"rounds": rounds, "criterion": criterion, "perspectives": perspective, "stop": stop}
    if (protocol == "norm") != bool(accepted) or (rejected and not accepted):
        raise UserError("--protocol norm goes with --accepted FILE, and any --rejected FILE.")
    lengths = {"max_tokens": max_tokens, "thinking_budget": thinking_budget}
    replies: dict[str, list[Reply]] = {name: [] for name in names}
    output = _checked_output(save, question) if save else None
    with _speakers(replies, lengths, seed) as speakers:
        if accepted:
            if any(options.values()):
                raise UserError("norm has no use for --rounds, --criterion or --perspective.")
            record, text = _fit_norm(question, accepted, rejected or [], speakers[names[0]])
        else:
            size = agents or (len(names) if len(names) > 1 else 3)
            if size < len(names):
                raise UserError(f"--agents is {size}, and there are {len(names)} models.")
            seats = [names[seat % len(names)] for seat in range(size)]
            record, text = _discuss(question, protocol, options, speakers, seats, review)
    if steered := _steered(replies):
        by_token, summary = steered
        show("\n" + summary)
        record, text = record | {"steering": by_token}, f"{text}\n\n{summary}"
    if output:
        record = {"question": question, "protocol": protocol, **record}
        as_json = output.path.suffix.lower() == ".json"
        output.write_text(
            (json.dumps(record, indent=2) if as_json else f"# {question}\n\n{text}") + "\n"
        )


def _checked_output(path: Path, question: str) -> "Output":
    """Where to save. A transcript of the same question is refused only if the new one differs."""
    from sotlab.runs.outputs import Output

    output = Output(path, option="--save")
    openings = (f"# {question}\n", f'{{\n  "question": {json.dumps(question)},')
    if not (path.is_file() and path.read_text("utf-8", "replace").startswith(openings)):
        output.check()
    return output


@contextmanager
def _speakers(
    replies: dict[str, list["Reply"]], lengths: dict[str, Any], seed: int
) -> Iterator[dict[str, "Speaker"]]:
    """A speaker for each name in `replies`, which receives what they say."""
    from sotlab import Journal, Sampling
    from sotlab.engines.sharing import SharedModels
    from sotlab.runs.config import validate

    shared, sampling = SharedModels(), validate(Sampling, {"temperature": 0.7, **lengths}, "ask")
    with TemporaryDirectory(prefix="sotlab-") as folder, Journal(folder) as journal:
        speakers = {}
        for name, said in replies.items():
            if (config := speaker_config(name, [])).instruction:
                raise UserError(f"{name}: ask writes its own prompts, and takes no `instruction`.")
            speaker = config.seat(shared.model(config.named_model()), journal, sampling, seed)
            speakers[name] = replace(speaker, _on_reply=said.append)
        yield speakers


def _steered(replies: dict[str, list["Reply"]]) -> tuple[list[dict[str, Any]], str] | None:
    """What was steered and read, by token and in short. None if nothing was."""
    from sotlab.engines.calls import steering_notes

    notes = {name: noted for name, said in replies.items() if (noted := steering_notes(*said))}
    parts = ("text", "token_ids", "steered", "readings")
    records = [
        {"speaker": name} | {part: getattr(reply, part) for part in parts}
        for name in notes
        for reply in replies[name]
    ]
    lines = (f"- {name}: {'; '.join(noted)}" for name, noted in notes.items())
    return (records, "\n".join(["## Steering\n", *lines])) if notes else None


def _discuss(
    question: str,
    protocol: str,
    options: dict[str, Any],
    speakers: dict[str, "Speaker"],
    seats: list[str],
    review: bool,
) -> tuple[dict[str, Any], str]:
    """Play the protocol and print it as it goes. Returns the same as a record, and as Markdown."""
    import asyncio

    from sotlab.api import asking

    transcript = asking.Transcript(lambda text: print(printable(text), end="", flush=True))
    rules = _rules(protocol, options)
    outcome = asyncio.run(
        asking.ask(question, protocol, speakers, seats, rules, transcript, review)
    )
    show(ending := _ending(outcome, repeat_answer=outcome.answer not in transcript.turns[-1].text))
    turns = [{"heading": turn.heading, "text": turn.text} for turn in transcript.turns]
    parts = ["## {heading}\n\n{text}".format(**turn) for turn in turns]
    return {"turns": turns, **asdict(outcome)}, "\n\n".join([*parts, ending])


def _fit_norm(
    draft: str, accepted: list[Path], rejected: list[Path], speaker: "Speaker"
) -> tuple[dict[str, Any], str]:
    import asyncio

    from sotlab.api.reading_the_room import fit, read_examples

    examples = read_examples(accepted, True) + read_examples(rejected, False)
    fitted = asyncio.run(fit(draft, examples, speaker))
    parts = ["## The rule", fitted.rule or "(none)", "## The edit", fitted.edit]
    show(text := "\n\n".join([*parts, *(f"Note: {note}" for note in fitted.notes)]))
    return asdict(fitted), text


def _rules(protocol: str, options: dict[str, Any]) -> Any:
    from sotlab.runs.config import validate
    from sotlab.societies.catalogue import reads
    from sotlab.societies.rules import Rules

    chosen = {key: value for key, value in options.items() if value}
    if unread := sorted(chosen.keys() - reads(protocol)):
        option = unread[0].replace("perspectives", "perspective")
        raise UserError(f"This protocol has no use for --{option}.")
    usual = {"criterion": _CRITERION, "synthesis": True}
    defaults = {key: value for key, value in usual.items() if key in reads(protocol)}
    return validate(Rules, defaults | chosen, "ask")


def _ending(outcome: "Outcome", repeat_answer: bool) -> str:
    lines = [f"## Answer\n\n{outcome.answer}\n"] if repeat_answer else []
    lines.append("## Convergence\n")
    if outcome.agreement:
        lines.append(
            "Words that two answers share, on average. This measures wording, not meaning."
        )
        lines += [f"- {point}: {share:.0%}" for point, share in outcome.agreement.items()]
    else:
        lines.append("Fewer than two voices spoke, so there is nothing to compare.")
    return "\n".join([*lines, *(f"\nNote: {note}" for note in outcome.notes)])
