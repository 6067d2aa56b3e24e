"""Stable digests. They key the journal and stored artefacts, so they must never change."""

import hashlib
import json
from pathlib import Path
from typing import Any

_WHOLE_BYTES, _SAMPLES, _SAMPLE_BYTES = 2**24, 256, 2**14
_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False)
# What `_CANONICAL.encode` builds anew for each value, which a replay would do a million times.
_pieces = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    *(None, _CANONICAL.default, json.encoder.encode_basestring_ascii, None),
    *(_CANONICAL.key_separator, _CANONICAL.item_separator),
    *(_CANONICAL.sort_keys, _CANONICAL.skipkeys, _CANONICAL.allow_nan),
)


def digest(value: Any) -> str:
    """128 bits of SHA-256 over the canonical JSON of `value`, as hex."""
    return digest_bytes("".join(_pieces(value, 0)).encode())


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def digest_file(path: Path) -> str:
    """A digest of a file. Large weights are only sampled, since training changes them all over."""
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= _WHOLE_BYTES or path.suffix != ".safetensors":
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        sampled = hashlib.sha256(b"%d" % size)
        for start in range(0, size, size // _SAMPLES):
            file.seek(start)
            sampled.update(file.read(_SAMPLE_BYTES))
        return sampled.hexdigest()[:32]


def derive_seed(*parts: Any) -> int:
    """A 63-bit seed. Neighbouring inputs give unrelated seeds, unlike `seed + i`."""
    return int(digest(parts)[:16], 16) >> 1
