import re

import pytest

from sotlab.judging.codebook import load_codebook
from sotlab.report.colours import colour_of


@pytest.mark.parametrize("codebook", ["default", "roles"])
def test_labels_that_are_shown_together_differ_in_colour(codebook):
    labels = [*load_codebook(codebook).labels, "doubt", "steered token"]
    assert len(set(map(colour_of, labels))) == len(labels)


def test_a_colour_follows_from_the_name_alone():
    assert colour_of("conflict (lexical proxy)") == colour_of("conflict")
    assert colour_of("my_label") == "#e66f21"
    assert re.fullmatch("#[0-9a-f]{6}", colour_of("</style>"))
