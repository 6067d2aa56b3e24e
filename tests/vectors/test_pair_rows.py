"""Pairs as people type them, through the commands and the Python API."""

import pytest

from sotlab import Reader, UserError, load_vectors, vectors_from_pairs
from sotlab.vectors.pairs import read_pairs
from sotlab.vectors.probing import probes_from_pairs

LETTERS = list(zip("acegikmoqsuw", "bdfhjlnprtvx", strict=True))


def texts_of(path, contents):
    path.write_bytes(contents.encode())
    return [passage.text for passage in read_pairs(path)]


@pytest.mark.parametrize(
    ("contents", "expected"),
    [
        ("[laughs] Yes. | [sighs] No.", ["[laughs] Yes.", "[sighs] No."]),
        ("{laughs} Yes. | No.", ["{laughs} Yes.", "No."]),
        ("[{name}] Yes.\tNo.", ["[{name}] Yes.", "No."]),
        ('{"a": 1} | {"a": 2}', ['{"a": 1}', '{"a": 2}']),
        ("\ufeff\r\nYes.\t|\tNo.\r\nUp \t| Down\t\r\n", ["Yes.", "No.", "Up", "Down"]),
        ("a|b is true\tIt is false", ["a|b is true", "It is false"]),
        ('{"positive": "a | b", "negative": "c"}', ["a | b", "c"]),
        ('[\n {"chosen": "a", "rejected": "b"}\n]', ["a", "b"]),
        ("negative,positive\n[sighs] No.,[laughs] Yes.", ["[laughs] Yes.", "[sighs] No."]),
        ("| chosen | rejected |\n|:---|-----|\n| Yes. | No. |", ["Yes.", "No."]),
    ],
)
def test_typed_pairs_keep_their_very_texts(tmp_path, contents, expected):
    assert texts_of(tmp_path / "pairs.txt", contents) == expected


@pytest.mark.parametrize("name", ["pairs.txt", "pairs.csv", "pairs.tsv"])
@pytest.mark.parametrize("bar", ["\t|\t", "\t| ", " |\t"])
def test_a_tab_beside_a_bar_is_padding_under_a_header_too(tmp_path, name, bar):
    contents = f"positive{bar}negative\n[laughs] Yes.{bar}No.\n"
    assert texts_of(tmp_path / name, contents) == ["[laughs] Yes.", "No."]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("a | b\n\nc |", "line 3: its negative side is empty"),
        ("a | b | c | d", "line 1: write"),
        ('{"positive": "a | b", "negative": "c"', "line 1: not valid JSON"),
        ("\n", "no pairs"),
    ],
)
def test_a_bad_line_is_named(tmp_path, contents, message):
    with pytest.raises(UserError, match=message):
        texts_of(tmp_path / "pairs.txt", contents)


def test_both_commands_read_typed_lines_and_count_every_one_token_text(cli, tiny, tmp_path):
    (typed := tmp_path / "pairs.txt").write_text("".join(f"{a} | {b}\n" for a, b in LETTERS))
    with Reader(tiny()) as reader:
        reader.chat.tokenizer.backend_tokenizer.post_processor = None  # It adds no opening token.
        assert "12 positive and 12 negative" in probes_from_pairs(reader, typed).about.method
    for command, make in (("vector", vectors_from_pairs), ("probe", probes_from_pairs)):
        out = tmp_path / f"{command}.safetensors"
        code, printed, error = cli(command, tiny(), "--pairs", str(typed), "--out", str(out))
        assert code == 0, error
        assert "12 positive and 12 negative" in " ".join(printed.split())
        assert load_vectors(out)[1] == pytest.approx(make(tiny(), LETTERS)[1], abs=1e-5)


@pytest.mark.parametrize("make", [vectors_from_pairs, probes_from_pairs])
@pytest.mark.parametrize("unreadable", [[], [("pear " * 2000, "plum " * 2000)]])
def test_pairs_that_cancel_give_neither_a_vector_nor_a_probe(tiny, make, unreadable):
    pairs = LETTERS + [pair[::-1] for pair in LETTERS] + unreadable
    with pytest.raises(UserError, match="cancel"):
        make(tiny(), pairs, layers=[1], at="last")
