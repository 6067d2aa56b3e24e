import pytest

from sotlab.plan.features.pages import feature_page


@pytest.mark.parametrize(
    ("density", "words", "has_histogram"),
    [(0.02, "is active on 2.000% of tokens", True), (0.0, "never fires", False)],
)
def test_a_feature_s_page_says_how_often_it_fires(density, words, has_histogram):
    row = {"sae": "sae", "feature": 7, "hook": "a hook", "calibrated_on": "some text"}
    row |= {"density": density, "max_activation": density, "onset_share": 0.5, "neuronpedia": ""}
    row |= {"histogram_edges": [0, 1], "histogram_counts": [3]}
    page = feature_page(row | {"contexts": "[]", "held_out_contexts": "[]"})
    assert words in page.text
    assert any(view.kind == "histogram" for view in page.views) == has_histogram
