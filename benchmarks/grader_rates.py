"""How many real replies a grader scores 1, with the end of each other one, to be read."""

import argparse
import json
from pathlib import Path

from sotlab.tasks.graders import grade
from sotlab.text.rows import Row, read_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["math", "choice"])
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--column", default="response")
    parser.add_argument("--answer-column", default="correct_answer")
    parser.add_argument("--ids", default="", help="Keep the rows whose question_id starts so.")
    options = parser.parse_args()
    counts = {"replies": 0, "valid": 0, "scored_1": 0}
    for row in (row for file in options.files for row in read_rows(file, [options.column])):
        if not str(row.fields.get("question_id", "")).startswith(options.ids):
            continue
        # GSM8K keeps its key after a worked solution.
        key = row.text(options.answer_column).rpartition("####")[2].strip()
        reply = row.fields[options.column]
        verdict = grade(options.task, Row(row.fields | {"answer": key}, row.place), reply)
        counts["replies"] += 1
        counts["valid"] += verdict.valid
        counts["scored_1"] += verdict.score == 1
        if verdict.score != 1:
            print(
                json.dumps(
                    {"row": row.place, "key": key, "why": verdict.reason, "end": reply[-200:]}
                )
            )
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
