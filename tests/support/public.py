"""Public data that may lie beside the checkout. It is never part of the project."""

from pathlib import Path

import pytest


def public(name):
    path = Path(__file__).parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data {name} is not beside the checkout")
    return path
