"""A draft edited to the rule that a user's own accepted and rejected examples imply."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sotlab.engines.speaker import Speaker
from sotlab.errors import UserError
from sotlab.societies.norm_modules import Caller, Example, Learner, witnesses
from sotlab.societies.proposals import Usage
from sotlab.text.traces import first_value, read_traces

_UNKNOWN = "Somebody"


@dataclass(frozen=True)
class Fitted:
    """The rule that was inferred, and the draft as edited to it."""

    rule: str
    edit: str
    notes: list[str]


def read_examples(paths: Sequence[Path], accepted: bool) -> list[Example]:
    """The messages in the files, each marked as accepted or not."""
    examples = []
    for trace in (trace for path in paths for trace in read_traces(path)):
        if not trace.text.strip():
            raise UserError(f"{trace.row.place}: the example is empty.")
        author = first_value(trace.row, None, ("author", "speaker")) or _UNKNOWN
        examples.append(Example(str(author), trace.text.strip(), accepted, author != _UNKNOWN))
    return examples


async def fit(draft: str, examples: Sequence[Example], speaker: Speaker) -> Fitted:
    """Infer the rule and edit the draft. A trait of only one of several authors is left out."""
    authors = witnesses(examples)
    usage, notes = Usage(), []
    learner = Learner("shared" if len(authors) > 1 else "contrastive", Caller(speaker, usage))
    async with speaker.model:
        await learner.study(examples, ("ask",))
        edit = await learner.edit(draft, ("ask",))
    if len(authors) < 2:
        notes.append("Fewer than two authors are named, so a habit cannot be told from the rule.")
    if not learner.rule:
        notes.append("No rule was found, so the draft is unchanged.")
    if usage.truncated:
        notes.append("A reply was cut off. Raise --max-tokens.")
    if usage.forced:
        notes.append("A reply reached --thinking-budget, and was made to answer.")
    if usage.trimmed:
        notes.append("The first examples did not fit the context, and were left out.")
    return Fitted(learner.rule, edit, notes)
