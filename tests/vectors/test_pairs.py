import csv
import json

import numpy as np
import pytest

from sotlab import Reader, UserError, vectors_from_pairs
from sotlab.vectors.activations import tokenised
from sotlab.vectors.pairs import read_pairs

SIDES = {"chosen": "Hmm, nine?", "rejected": "Nine."}
SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Add them."}
AS_CHATS = {name: [USER, {"role": "assistant", "content": text}] for name, text in SIDES.items()}


@pytest.fixture(scope="module")
def reader(tiny):
    with Reader(tiny()) as opened:
        yield opened


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({"prompt": "Add them.", "question": "Sum?", "difficulty": "easy"}, "Add them."),
        ({"instruction": "Add them.", "input": ""}, [USER]),
        ({"query": "Add them."}, [USER]),
        ({"input": "Add them."}, [USER]),
        ({"instruction": "Add.", "input": "4, 5"}, [USER | {"content": "Add.\n\n4, 5"}]),
        ({"system": "Be brief.", "question": "Add them."}, [SYSTEM, USER]),
        ({"prompt": [SYSTEM, USER]}, [SYSTEM, USER]),
        (AS_CHATS, [USER]),
        (AS_CHATS | {"prompt": "Add them."}, [USER]),
        ({"id": "a1", "source": "my own notes", "weight": 2}, None),
    ],
)
def test_the_prompt_is_read_under_any_of_its_names(tmp_path, fields, prompt, as_csv):
    row, path = SIDES | fields, tmp_path / ("pairs.csv" if as_csv else "pairs.jsonl")
    with path.open("w", newline="") as file:
        if as_csv:
            csv.writer(file).writerows([row.keys(), row.values()])
        else:
            json.dump(row, file)
    found = [(passage.prompt, passage.text) for passage in read_pairs(path)]
    assert found == [(prompt, "Hmm, nine?"), (prompt, "Nine.")]


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"scenario": "Add them."}, "scenario"),
        ({"question": "Who?", "context": "Ann came."}, "context"),
        ({"prompt": "Add them.", "input": "4, 5"}, "input"),
        ({"prompt": "Add them.", "input": "45"}, "input"),
    ],
)
def test_a_field_that_may_be_a_prompt_is_never_dropped(fields, name):
    with pytest.raises(UserError, match=f"'{name}' would not be read"):
        read_pairs([SIDES | fields])


def test_a_system_prompt_reaches_the_model(reader):
    made = vectors_from_pairs(reader, [SIDES | {"system": "Be brief.", "query": "Add them."}])
    start = len(reader.tokens([SYSTEM, USER]))
    chosen, rejected = (
        reader.stream([SYSTEM, USER], text, layers=[1])[1][start:].mean(0)
        for text in SIDES.values()
    )
    assert made[1] == pytest.approx(chosen - rejected, abs=1e-4)


def test_one_token_texts_all_count_where_the_tokenizer_adds_no_opening_token(tiny):
    with Reader(tiny()) as reader:
        reader.chat.tokenizer.backend_tokenizer.post_processor = None
        pairs = [("a", "b"), ("c", "pears and plums")]
        assert len(reader.tokens("a")) == 1
        made = vectors_from_pairs(reader, pairs, layers=[1])
        means = [
            [reader.stream("\n", text, layers=[1])[1][1:].mean(0) for text in pair]
            for pair in pairs
        ]
    assert "2 positive and 2 negative" in made.about.method
    assert made[1] == pytest.approx(np.subtract(*np.mean(means, axis=0)), abs=1e-4)


def test_a_pair_with_one_side_too_long_is_left_out_whole(reader):
    pairs = [("Yes, so.", "No."), ("pear " * 2000, "Plums are red.")]
    made, expected = (vectors_from_pairs(reader, given, layers=[1]) for given in (pairs, pairs[:1]))
    assert made[1] == pytest.approx(expected[1])


def test_only_the_opening_of_a_long_text_or_prompt_is_tokenised(reader, monkeypatch):
    tokenizer, sizes = type(reader.chat.tokenizer), []
    encode = tokenizer._encode_plus

    def measured(self, text, *args, **options):
        sizes.append(len(text))
        return encode(self, text, *args, **options)

    monkeypatch.setattr(tokenizer, "_encode_plus", measured)
    long = "pear " * 200_000
    assert tokenised(reader, None, long).ids.shape[1] == reader.context
    assert tokenised(reader, long, "Yes.").ids.numel() == 0
    assert max(sizes) < len(long) / 5
