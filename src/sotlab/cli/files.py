"""classify and grade: the lab's judges and graders on a user's own files."""

import json
import logging
from collections import Counter, defaultdict
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sotlab.cli.judge_options import CodebookName, Column, Judges, Wording, journal_in, panel_of
from sotlab.cli.printing import show, show_table
from sotlab.errors import EngineError
from sotlab.text.damage import damage_notice, is_degenerate, stops_short
from sotlab.text.words import per_1000_words

if TYPE_CHECKING:
    from collections.abc import Iterable

    from sotlab.judging.choosing import Panel
    from sotlab.judging.judgement import Judgement
    from sotlab.text.traces import Trace

log = logging.getLogger(__name__)


ThinkMarks = Annotated[
    tuple[str, str] | None,
    Option(metavar="OPEN CLOSE", help="Marks around reasoning, beside the known ones."),
]


def classify(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Logs, tables, texts or folders. - is stdin.")
    ],
    judge: Judges = None,
    wording: Wording = None,
    codebook: CodebookName = "default",
    column: Column = None,
    id_column: Annotated[str | None, Option(metavar="NAME", help="The field with the id.")] = None,
    model_column: Annotated[
        str | None, Option(metavar="NAME", help="The field with the model's name.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line for each reply.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Also write DIR/labels.jsonl, and the texts.")
    ] = None,
    think_marks: ThinkMarks = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count the calls and tokens.")] = False,
) -> None:
    """Label the behaviours in your own traces.

    Only the reasoning is judged, or the whole text if it has none. A label counts once for each
    sentence. An llm judge or a vote adds personas, diversity, discarded and failures to each line.
    Its calls are journalled under --out, or else in runs/judging, so the same command resumes.

    The text is the first of these fields that a row has, in upper or lower case:

    \b
    response, text, completion, output, generated_text
    choices, outputs         OpenAI-compatible servers, vLLM
    resps                    lm-evaluation-harness
    messages, conversations  chats; each assistant turn is labelled
    model_response           lighteval
    candidates, contents     Gemini
    generations              LangChain
    message, result.message  Ollama, Cohere

    A dot in --column reaches inside a field, as in choices.1. Reasoning in a field such as
    reasoning_content or thinking is put before the text in think tags, and spans refer to that.
    Debates in the form of Du et al.'s code give a row for each turn.

    These marks set off reasoning, and --think-marks adds a pair. A mark in backticks is ignored,
    and end tokens such as <|im_end|> are dropped.

    \b
    <think>, <thinking>, <thought>, <reasoning>, <NAME:think>
    [THINK]                  Magistral
    ◁think▷                  Kimi
    <|channel|>analysis      gpt-oss, also without its special tokens
    <|channel>thought        Gemma
    <|begin_of_thought|>     OpenThoughts
    <|START_THINKING|>       Command
    <|inner_prefix|>         Apertus
    <|im_start|>think        s1
    to=self<|message|>, <|content_thinking|>

    The id is a row's id, question_id, problem_id, doc_id, custom_id or request_id, or else its
    number from 0. The model is its model, or else the file's stem. Title rows, blank rows and a
    last row of totals in a spreadsheet are skipped.

    With --codebook roles, each row is a message with a speaker and a run. If its error is true, the
    speaker counts as absent until it next speaks. The flag comp has levels: noting the absence (1),
    taking over the work (2) and sharing it out (3).
    """
    from sotlab.cli.saved_labels import saving_labels
    from sotlab.judging.chat.scenes import is_notice, messages
    from sotlab.text.origins import read_each
    from sotlab.text.traces import Columns

    _use(think_marks)
    columns = Columns(column, id_column, model_column, splits_chats=True)
    totals: dict[str, _Totals] = defaultdict(_Totals)
    with ExitStack() as stack:
        panel = panel_of(judge, wording, codebook, stack.enter_context(journal_in(out)))
        read = read_each(files, columns)
        if dry_run:
            _show_cost(panel, (trace for traces in read for trace in traces))
            return
        if out:
            book = panel.codebook.model_dump(mode="json")
            settings = [column, id_column, model_column, think_marks, panel.configs, book]
            is_piped = not all(file.is_file() or file.is_dir() for file in files)
            inputs = None if is_piped else ["classify", files, settings]
            save = stack.enter_context(saving_labels(out, inputs, panel.description))
        chats = (messages(rows) if panel.reads_chats else zip(rows, repeat(None)) for rows in read)
        traces = (((trace, scene), trace.text) for chat in chats for trace, scene in chat)
        judged = panel.judge(traces, lambda item: item[1])
        for (trace, _), judgement in stack.enter_context(closing(judged)):
            if trace.failure:
                missing = dict.fromkeys(judgement.counts)
                judgement = replace(judgement, counts=missing, failures=[trace.failure])
            if trace.failure or not (panel.reads_chats and is_notice(trace.row)):
                totals[trace.model].add(judgement, "" if panel.reads_chats else trace.text)
            labels = {"id": trace.id, "model": trace.model, **judgement.as_json()}
            if as_json:
                print(json.dumps(labels))
            if out:
                save(labels, _text_row(trace, panel))
        if not as_json:
            _show_totals(panel, totals)
        _check_totals(panel, totals)


def _show_totals(panel: "Panel", totals: dict[str, "_Totals"]) -> None:
    show(f"Labelled by {panel.description}.")
    whole, unit = ("messages", "flags") if panel.reads_chats else ("traces", "sentences")
    show(f"Each cell: the share of {whole} with the label, and mean {unit} per 1,000 words.\n")
    rows = [[name, *(total.cell(name) for total in totals.values())] for name in panel.labels]
    sizes = [f"{total.traces:,} ({total.words:,})" for total in totals.values()]
    if panel.finds_personas:
        rows.append(["personas per trace", *(total.personas for total in totals.values())])
    show_table(["", *totals], [[f"{whole} (words)", *sizes], *rows])


def _check_totals(panel: "Panel", totals: dict[str, "_Totals"]) -> None:
    """Warn of damaged traces and missing verdicts, and fail if there is no verdict at all."""
    for model, total in totals.items():
        if notice := damage_notice(model, total.traces, total.unfinished, total.loops):
            log.warning("%s They are counted with the rest.", notice)
        if total.failed or total.discarded:
            log.warning(
                "%s: verdicts are missing for %d of %d traces, and %d quotes were discarded. %s",
                *(model, total.failed, total.traces, total.discarded, total.failure),
            )
    if any(config.model for config in panel.configs) and not any(
        total.has_verdict for total in totals.values()
    ):
        raise EngineError("No verdict came back from the judge. Its finished calls are kept.")


def _text_row(trace: "Trace", panel: "Panel") -> dict[str, object]:
    """What `judge validate` and `judge train` need beside the labels."""
    from sotlab.judging.labelled import problem_of

    scene = ("run", "speaker", "error") if panel.reads_chats else ()
    return {
        "id": trace.id,
        "problem_id": problem_of(trace.row),
        "labeller": panel.description,
        **{name: trace.row.fields[name] for name in scene if name in trace.row.fields},
        "text": trace.text,
    }


def _show_cost(panel: "Panel", traces: "Iterable[Trace]") -> None:
    from sotlab.judging.judgement import judged_parts
    from sotlab.judging.llm.cost import judging_cost

    lengths = [(1, sum(end - start for start, end in judged_parts(trace.text))) for trace in traces]
    for config in panel.configs:
        cost = judging_cost(config, panel.codebook, lengths)
        show(
            f"{config.description}, on {len(lengths):,} texts: up to {cost.calls:,} calls, about "
            f"{cost.input_tokens or 0:,} input tokens, and at most {cost.tokens:,} new tokens."
        )


class _Totals:
    """The running sums of one model's judgements, for the table that `classify` prints."""

    def __init__(self) -> None:
        self.traces = self.words = self.failed = self.discarded = self.unfinished = self.loops = 0
        self.failure = ""
        self._labels: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._voices: Counter[str] = Counter()

    def add(self, judgement: "Judgement", text: str) -> None:
        self.traces += 1
        self.unfinished += stops_short(text)
        self.loops += bool(text.strip()) and is_degenerate(text)
        self.words += judgement.words
        self.failed += bool(judgement.failures)
        self.discarded += judgement.discarded or 0
        self.failure = next(iter(judgement.failures), self.failure)
        if judgement.voices:
            self._voices.update(traces=1, count=judgement.voices)
        for label, count in judgement.counts.items():
            if count is not None and judgement.words:
                sums = self._labels[label]
                sums["traces"] += 1
                sums["shown"] += count > 0
                sums["rate"] += per_1000_words(count, judgement.words)

    @property
    def has_verdict(self) -> bool:
        return any(self._labels.values()) or bool(self._voices)

    def cell(self, label: str) -> str:
        if not (sums := self._labels[label]):
            return "no verdict"
        return f"{sums['shown'] / sums['traces']:4.0%} {sums['rate'] / sums['traces']:6.2f}"

    @property
    def personas(self) -> str:
        voices = self._voices
        return f"{voices['count'] / voices['traces']:.2f}" if voices else "no verdict"


def grade(
    task: Annotated[
        str,
        Argument(
            metavar="TASK",
            help="countdown, math, choice, exact, rule, maze, an id like tsp-50, or file.py:f.",
        ),
    ],
    file: Annotated[Path, Argument(metavar="FILE", help="Rows with a response and its instance.")],
    column: Column = None,
    answer_column: Annotated[
        str | None, Option(metavar="NAME", help="The field with the right answer.")
    ] = None,
    think_marks: ThinkMarks = None,
) -> None:
    """Score your own model outputs with an exact grader.

    A wrong or malformed response gets an ordinary row of output. A malformed problem is an error.

    math takes the first of these that it finds: the last answer tag or box; what follows "the
    answer is" or ####; the one bold number in the last line with a number; the expression that the
    last sentence with mathematics concludes; what math-verify finds in the last 2,000 characters.
    Boxes in a row are one answer with several parts. A comparison that takes over five seconds is
    invalid.

    choice reads an option's letter or text: in a tag or box, after "the answer is", alone on the
    first or last line, or in words such as "I'd go with C". A reply that names two options, or
    none, is invalid.

    countdown grades one expression: the last in the last answer tag or box, or else in the answer.
    It reads LaTeX, and takes no "= target" on trust. Powers, //, roots and decimals are invalid.

    rule has IFEval's 25 instructions, under its ids and in its strict reading, and also
    change_case:no_capitals and change_case:only_capitals. A row may list several.

    maze takes the longest list of cells, or else of directions, after any "final answer". The score
    is the share of the shortest distance that the route covers before an illegal step, and is
    negative if it ends further away. It reads cells as (row, column) from 0 at the top left.
    lenient_score is the best of 16 conventions: from 0 or 1, either axis first, and from any
    corner.

    An optimisation task reads the JSON after the last mention of its field. score is null for an
    invalid solution, and hidden_score also if only the hidden evaluator refuses it.
    """
    from sotlab.tasks.graders import grade_file

    _use(think_marks)
    for verdict in grade_file(task, file, column, answer_column):
        print(json.dumps(verdict.as_json()))


def _use(think_marks: tuple[str, str] | None) -> None:
    from sotlab.text.think_marks import set_think_marks

    if think_marks:
        set_think_marks([think_marks])
