"""The list of vectors: those that were given, and those that the page makes, edits and removes."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Any

from sotlab.errors import UserError, suggest
from sotlab.play.backend import Backend
from sotlab.play.saved import Saved, SavedFolder
from sotlab.play.settings import Pairs, Source
from sotlab.runs.hashing import digest, digest_bytes
from sotlab.vectors.layered import Vectors


class Library:
    """The vectors that the page can name."""

    def __init__(self, given: dict[str, Vectors], folder: Path, backend: Backend) -> None:
        self.vectors = dict(given)
        self.saved: dict[str, Saved] = {}
        """The files of those among them that were made in the page."""
        self.notes: list[str] = []
        """What lies in the folder and is not listed."""
        self._folder, self._backend = SavedFolder(folder, backend), backend
        self._removed: dict[tuple[str, str | None], tuple[Vectors, Saved | None]] = {}
        self._changing = asyncio.Lock()

    def load_saved(self) -> None:
        """List what earlier starts saved. Where a name is taken, the file's stem serves."""
        found, self.notes = self._folder.load()
        given = {Path(vectors.source).resolve() for vectors in self.vectors.values()}
        newest = {saved.name: saved for saved in found}
        for saved in found:
            keeps_name = newest[saved.name] is saved and saved.name not in self.vectors
            name = saved.name if keeps_name else saved.path.stem
            if saved.path.resolve() in given:
                continue
            if name in self.vectors:
                self.notes.append(f"{saved.path} is not listed, since its name is taken.")
            else:
                self._list(name, saved.vectors, saved)

    def named(self, source: Source) -> Vectors:
        """The vectors that the page means. Another tab may have replaced them."""
        if source.name not in self.vectors:
            advice = suggest(source.name, self.vectors) if self.vectors else ""
            raise UserError(f"There is no vector {source.name!r}. {advice}")
        vectors = self.vectors[source.name]
        if source.digest and source.digest != _digest_of(vectors):
            raise UserError(f"The vector {source.name} has been replaced. Reload the page.")
        return vectors

    def card(self, name: str) -> dict[str, Any]:
        """What the page shows of a set of vectors."""
        vectors, saved = self.vectors[name], self.saved.get(name)
        about = vectors.about
        return {
            "name": name,
            "digest": _digest_of(vectors),
            "path": vectors.source,
            "method": about.method,
            "layers": list(vectors),
            "calibrated": list(about.residual_norms),
            "separation": {layer: scores for layer, scores in about.separation.items() if scores},
            "has_pairs": bool(saved and saved.pairs_path),
            "caveat": saved.caveat if saved else "",
        }

    async def make(self, pairs: Pairs) -> dict[str, Any]:
        """Make a vector from pasted pairs. One that it replaces goes only once it is saved."""
        async with self._changing:
            name, earlier = pairs.name, self.saved.get(pairs.name)
            is_edit = earlier and pairs.replaces == _digest_of(earlier.vectors)
            if name in self.vectors and not is_edit:
                raise UserError(f"There is a vector called {name!r} already. Choose another name.")
            made = await self._backend.read(partial(self._folder.make, name=name, text=pairs.text))
            outcome = ""
            if earlier and earlier.path != made.path:
                outcome = _remove_file(earlier)
            self._list(name, made.vectors, made)
            return self.card(name) | {"outcome": outcome}

    async def pairs(self, source: Source) -> dict[str, Any]:
        """The pairs that a vector was made from."""
        self.named(source)
        if source.name not in self.saved:
            raise UserError(f"{source.name} was not made here, so its pairs are not known.")
        return {"text": self.saved[source.name].pairs_to_edit()}

    async def remove(self, source: Source) -> dict[str, Any]:
        """Take a vector off the list, and say what became of its files."""
        async with self._changing:
            vectors, saved = self.named(source), self.saved.get(source.name)
            outcome = _remove_file(saved) if saved else f"{vectors.source} is left as it is."
            self._removed[source.name, source.digest] = vectors, saved
            del self.vectors[source.name]
            self.saved.pop(source.name, None)
            return {"outcome": outcome}

    async def put_back(self, source: Source) -> dict[str, Any]:
        """Undo a removal."""
        async with self._changing:
            if (key := (source.name, source.digest)) not in self._removed:
                raise UserError(f"{source.name} was not removed since the playground started.")
            if source.name in self.vectors:
                raise UserError(f"Another vector is called {source.name!r}. Remove that first.")
            vectors, saved = self._removed[key]
            if saved and saved.path.exists():
                saved.relist()
            elif saved:
                saved.write()
            del self._removed[key]
            self._list(source.name, vectors, saved)
            return self.card(source.name)

    def _list(self, name: str, vectors: Vectors, saved: Saved | None) -> None:
        self.vectors[name] = vectors
        if saved:
            self.saved[name] = saved


def _remove_file(saved: Saved) -> str:
    """Remove a saved vector, and say what is left of it."""
    if not saved.remove():
        return f"{saved.path} is left as it is, since nothing shows that the playground wrote it."
    return f"Its pairs stay in {saved.pairs_path}." if saved.pairs_path else "Its file is deleted."


def _digest_of(vectors: Vectors) -> str:
    """A short digest of all that decides what the vectors add and read."""
    biases, norms = vectors.about.biases, vectors.about.residual_norms
    layers = [
        [layer, digest_bytes(vector.tobytes()), biases.get(layer), norms.get(layer)]
        for layer, vector in vectors.items()
    ]
    return digest(layers)[:8]
