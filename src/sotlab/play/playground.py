"""All that the page can ask for. It runs on the model's event loop, and knows nothing of HTTP."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from sotlab.engines.calls import Prompt
from sotlab.engines.reader import Reader, reply_stream
from sotlab.errors import UserError
from sotlab.play.backend import Backend
from sotlab.play.catalogue import Catalogue
from sotlab.play.directions import Directions
from sotlab.play.library import Library
from sotlab.play.overview import overview
from sotlab.play.replies import Event, Replies, arms_of, probe_caveat
from sotlab.play.settings import Place, Search, Source, StoppedReply, StudyRequest, Trial
from sotlab.play.stopped import steered_tokens
from sotlab.play.study import write_study
from sotlab.play.subject import Subject
from sotlab.runs.journal import Journal
from sotlab.text.think_marks import set_think_marks


class Playground:
    """The page's requests, each as a method."""

    def __init__(self, subject: Subject, journal: Journal, out: Path) -> None:
        self._subject, self._journal, self._out = subject, journal, out
        self.backend = Backend(subject.model)
        self.library = Library(subject.vectors, out / "vectors", self.backend)
        self._directions = Directions(self.backend, {}, self.library)
        self.status = {"state": "loading", "message": f"Loading {subject.model.name}"}
        """The state of loading. It is replaced whole, since another thread reads it."""

    async def start(self) -> None:
        """Load the SAEs and the model, check that the vectors fit it, and list the saved ones."""
        subject, backend, catalogues = self._subject, self.backend, self._directions.catalogues
        if subject.study:
            set_think_marks(subject.study.think_marks)  # The gates on reasoning follow them.
        for name, bench in subject.benches.items():
            assert subject.run
            catalogues[name] = Catalogue(name, bench, subject.run)
        await backend.start([catalogue.sae.layer for catalogue in catalogues.values()])
        if backend.width:
            for vectors in subject.vectors.values():
                vectors.probe(max(vectors)).check_width(backend.width)
            self.library.load_saved()
        self.status = {"state": "ready", "message": ""}

    async def overview(self) -> dict[str, Any]:
        return overview(self._subject, self.backend, self._directions)

    async def search(self, search: Search) -> dict[str, Any]:
        return {"features": self._directions.catalogue(search.sae).search(search.query)}

    async def feature(self, source: Source) -> dict[str, Any]:
        if source.feature is None:
            raise UserError("Give the feature's number.")
        return self._directions.catalogue_of(source).card(source.feature)

    async def contexts(self, source: Source) -> dict[str, Any]:
        if source.feature is None:
            raise UserError("Only a feature has contexts.")
        return self._directions.catalogue(source.name).contexts(source.feature)

    async def replies(self, trial: Trial, send: Callable[[Event], None]) -> None:
        """Stream the plain, steered and control replies to `send`."""
        setting, backend, prompt = trial.setting, self.backend, self._prompt(trial)
        sampling = setting.sampling(self._subject.sampling)
        added = await self._directions.summed(setting)
        probe, about_probe = None, ""
        if trial.probe:
            probe, reads = self._directions.probe(trial.probe, setting.layer)
            about_probe = f"Colour is {reads}."
            if added:
                about_probe += f" {probe_caveat(probe, added.steering)}"
        prompt_tokens = None
        if backend.reader and backend.speller:
            prompt_tokens = await backend.speller.texts(backend.reader.encode(prompt, [])[0].ids)
        arms = arms_of(added, trial)
        send(
            {
                "kind": "start",
                "arms": list(arms),
                "prompt_tokens": prompt_tokens,
                "length": added.length if added else None,
                "parts": added.parts if added else [],
                "gate": setting.gate.name,
                "probe": about_probe,
            }
        )
        replies = Replies(backend, self._journal, prompt, sampling, trial.draw, probe, send)
        await replies.stream(arms)

    async def firing(self, place: Place) -> dict[str, Any]:
        """The features at one token, which is read under the steering that it was written under."""
        trial, catalogue = place.trial, self._directions.catalogue(place.sae)
        prompt, layer = self._prompt(trial), catalogue.sae.layer
        added = None if place.arm == "plain" else await self._directions.summed(trial.setting)
        steering = arms_of(added, trial, place.rate).get(place.arm)

        def read(reader: Reader) -> dict[str, Any]:
            stream = reply_stream(reader, prompt, place.reply_ids, layer, steering)
            if place.position >= (count := len(stream)):
                raise UserError(f"There is no token {place.position}: the text has {count}.")
            firing = catalogue.firing(stream[place.position])
            # A scan leaves out the first token too, whatever its norm.
            return firing | {"layer": layer, "is_sink": firing["is_sink"] or not place.position}

        return await self.backend.read(read)

    async def stopped(self, stopped: StoppedReply) -> dict[str, Any]:
        """The tokens of a reply that was stopped, and which of them were steered."""
        trial, backend = stopped.trial, self.backend
        prompt = self._prompt(trial)
        added = None if stopped.arm == "plain" else await self._directions.summed(trial.setting)
        steering = arms_of(added, trial, stopped.rate).get(stopped.arm)
        return {
            "tokens": await backend.speller.texts(stopped.ids) if backend.speller else None,
            "steered": steered_tokens(stopped, steering, prompt, backend),
        }

    async def study(self, request: StudyRequest) -> dict[str, Any]:
        """Write the setting out as an experiment."""
        if (added := await self._directions.summed(request.setting)) is None:
            raise UserError("There is nothing to test. Pick a feature or a vector, and a dose.")
        self._check_system(request.setting.system)
        return write_study(request, added, self._subject, self.backend, self._out)

    def _prompt(self, trial: Trial) -> Prompt:
        self._check_system(trial.setting.system)
        return trial.as_prompt(self.backend.takes_raw_text)

    def _check_system(self, system: str) -> None:
        if system and self.backend.takes_raw_text:
            raise UserError(f"{self.backend.name} takes raw text, and so no system prompt.")
