"""The commands of audit.md, as they are written."""

import json
import re
import shlex

from support.hosted import as_gemini
from support.invented_traces import knowing_judge, label_of, write_traces
from support.manual import ROOT, blocks, save_files

import sotlab

PAGE = ROOT / "docs" / "audit.md"
SHIFTS = "fast.tuned.rate.perspective_shift"


def mark_as_a_person_would(folder):
    """What the page saves. tests/report drives the page itself."""
    task = json.loads(re.search('id="task">(.*?)</script>', (folder / "audit.html").read_text())[1])
    with (folder / "audit.jsonl").open("w") as file:
        for trace in task["traces"]:
            marked = ((start, end, label_of(text)) for start, end, text in trace["sentences"])
            spans = [{"start": a, "end": b, "label": label} for a, b, label in marked if label]
            print(json.dumps(trace["row"] | {"spans": spans}), file=file)


def test_the_page_leads_from_unlabelled_traces_to_a_corrected_finding(
    cli, server, tmp_path, monkeypatch
):
    as_gemini(server, knowing_judge)
    monkeypatch.setenv("GEMINI_API_KEY", "a-test-key")
    write_traces(tmp_path / "traces.jsonl", 600, look_alikes=0.3)
    save_files(PAGE, tmp_path)
    with (tmp_path / "strong.yaml").open("a") as file:
        file.write(f"model: {{engine: {{url: '{server.url}', requests_per_minute: null}}}}\n")

    notes = []
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        code, _, err = cli(*shlex.split(line)[1:])
        assert code == 0, f"{line}\n{err}"
        if "audit.html" in line:
            mark_as_a_person_would(tmp_path)
        if line.startswith("sotlab run"):
            findings = sotlab.open_run("runs/audited").findings
            last = findings.loc[findings.index.str.startswith(SHIFTS)].iloc[-1]
            notes.append(last["labelled_by"].partition(";")[0])
            assert last["low"] < 0 < last["high"]
    assert notes == [
        "measures the judge, with no audit",
        "corrected by 200 audited traces",
        "corrected by 100 audited traces",
    ]
