"""The result file of `make gpu-check`, and how a part's output is read for it."""

import json
import statistics
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from sotlab.text.secrets import redact
from sotlab.text.terminal import printable

PASSED, WITHOUT_PEER, MISSED = "passed", "passed without a peer", "MISSED a target"
_LOG_LINES = 40


@dataclass(frozen=True)
class Outcome:
    """How one part ended."""

    verdict: str
    seconds: float
    machine: str
    lines: list[str]


def conclude(checks: Mapping[str, bool]) -> NoReturn:
    """End a part's script: print each check, and exit 1 unless all have passed."""
    for check, has_passed in checks.items():
        print(f"{'passed' if has_passed else 'FAILED'}  {check}")
    sys.exit(0 if all(checks.values()) else 1)


def read_output(output: str, with_targets: bool) -> tuple[str, list[str]]:
    """The verdict on a part's ratios, and its output as lines for the file.

    A benchmark prints each comparison as a line of JSON with `against`, `ratio` and `gpu_target`,
    or with `not_run`. Any other line is kept as it is.
    """
    verdicts, lines = set(), []
    for line in output.splitlines():
        record = _record(line)
        rival = f"{record.get('arm', '')} against {record.get('against')}".strip()
        if "not_run" in record:
            verdicts.add(WITHOUT_PEER)
            lines.append(f"{rival}: not run, since {record['not_run']}")
        elif "ratio" in record:
            target = record.get("gpu_target") if with_targets else None
            if target and not record["ratio"] >= target:
                verdicts.add(MISSED)
            lines.append(f"{rival}: {_figures(record, target)}")
        elif "hardware" in record:  # The file names the machine once.
            sizes = {k: v for k, v in record.items() if k not in ("hardware", "packages")}
            lines.append(json.dumps(sizes))
        else:
            lines.append(line)
    return next((v for v in (MISSED, WITHOUT_PEER) if v in verdicts), PASSED), lines


def log_excerpt(log: str) -> list[str]:
    """The end of a failed part's log. vLLM's processes give the cause well before that."""
    lines = log.splitlines()
    earlier = [line for line in lines[:-_LOG_LINES] if "Error: " in line][:5]
    return [line[:300] for line in ["The log's errors and end:", *earlier, *lines[-_LOG_LINES:]]]


def markdown(outcomes: Mapping[str, Outcome | None]) -> str:
    """With no key and no home folder in it, so that it can be pasted in public."""
    lines = ["# sotlab gpu-check", "", "| Part | Verdict | Seconds |", "|---|---|---|"]
    for name, outcome in outcomes.items():
        cells = f"{outcome.verdict} | {outcome.seconds:.0f}" if outcome else "not run |"
        lines.append(f"| {name} | {cells} |")
    machine = None
    for name, outcome in outcomes.items():
        if not outcome:
            continue
        if outcome.machine != machine:
            machine = outcome.machine
            lines += ["", f"The following ran on {machine}."]
        # Indented, so that no output can close the block.
        lines += ["", f"## {name}", "", *(f"    {printable(line)}" for line in outcome.lines)]
    return redact("\n".join(lines) + "\n").replace(f"{Path.home()}/", "~/")


def _record(line: str) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(record := json.loads(line), dict):
            return record
    return {}


def _figures(record: dict[str, Any], target: float | None) -> str:
    figures = f"{record['ratio']:.3f}x"
    if target:
        figures += f", target {target:g}x"
    if rounds := record.get("tokens_per_second"):
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        figures += f" ({ours:,.0f} and {theirs:,.0f} tokens/s)"
    return figures
