"""A steering vector from a user's file."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sotlab.errors import UserError
from sotlab.text.limits import VECTOR_NUMBERS


def read_vector(path: Path) -> NDArray[Any]:
    """Mapped, so that its size is known before any of it is read. A pickle is never opened."""
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError, OverflowError) as error:
        raise UserError(f"{path}: not a .npy file of numbers ({error}).") from None
    if mapped.size > VECTOR_NUMBERS:
        raise UserError(
            f"{path}: holds more than {VECTOR_NUMBERS:,} numbers. Save one vector, as wide as the "
            "model's stream."
        )
    return np.array(mapped)
