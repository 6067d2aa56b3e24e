"""Spans as people and other tools write them."""

import json

import pytest

from sotlab.judging.codebook import load_codebook
from sotlab.judging.references import from_labels


@pytest.mark.parametrize(
    "span",
    [
        {"start": "9", "end": "22", "label": "verification"},
        {"start": 9.0, "end": 22.0, "label": "Verification."},
        {"start": 9, "end": 22, "label": "ｖｅｒｉｆｉｃａｔｉｏｎ"},
    ],
)
def test_a_span_marks_its_sentence_however_it_is_spelt(tmp_path, span):
    row = {"text": "It is 7. Let me check.", "spans": [span], "counts": {"verification": 1}}
    (path := tmp_path / "labels.jsonl").write_text(json.dumps(row))
    (trace,) = from_labels(path, load_codebook("default"), [], None).traces
    assert (trace.marks, trace.counts) == ({(1, "verification")}, {"verification": 1})
