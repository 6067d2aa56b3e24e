import hashlib
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sotlab.runs.hashing import digest

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(VALUES)
def test_a_key_is_what_the_manual_says(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    assert digest(value) == hashlib.sha256(text.encode()).hexdigest()[:32]


@pytest.mark.parametrize(("value", "error"), [([math.nan], ValueError), ({"a": {1}}, TypeError)])
def test_what_json_cannot_hold_has_no_key(value, error):
    with pytest.raises(error):
        digest(value)
