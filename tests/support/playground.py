"""A playground on a loopback port, in this process, and a client that asks as its page does."""

import asyncio
import json
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import httpx

from sotlab.play.serving import serve

PATIENCE = 240  # Seconds. A loaded machine may take minutes to start a model.


class Client(httpx.Client):
    def __init__(self, link):
        address, _, self.token = link.partition("/#token=")
        self.link, self.address = link, address
        headers = {"authorization": f"Bearer {self.token}"}
        super().__init__(base_url=address, headers=headers, timeout=PATIENCE, trust_env=False)

    def status(self):
        return self.get("/api/status").json()

    def settled(self):
        """The status, once loading is over."""
        return wait_for(lambda: (now := self.status())["state"] != "loading" and now)

    def ask(self, path, **body):
        response = self.post(f"/api/{path}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, path, **body):
        response = self.post(f"/api/{path}", json=body)
        if path == "replies" and response.status_code == 200:
            last = json.loads(response.text.splitlines()[-1])
            assert last["kind"] == "error"
            return last["message"]
        assert response.status_code == 400, response.text
        return response.json()["message"]

    def events(self, **trial):
        lines = self.post("/api/replies", json=trial).text.splitlines()
        events = [json.loads(line) for line in lines]
        assert events[-1] == {"kind": "end"}, events[-1]
        return events

    def replies(self, **trial):
        """By arm."""
        return {own["arm"]: own for own in self.events(**trial) if own["kind"] == "reply"}


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found


@contextmanager
def playing(subject, out, *, waits=True, port=0):
    """Yields a client. The playground's loop gets a thread in place of the command's main one."""
    loop, link = asyncio.new_event_loop(), Future()
    task = loop.create_task(serve(subject, port, out, lambda _, given: link.set_result(given)))

    def run():
        with suppress(asyncio.CancelledError, Exception):  # The status says what went wrong.
            loop.run_until_complete(task)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        with Client(link.result(PATIENCE)) as client:
            if waits:
                assert (status := client.settled())["state"] == "ready", status
            yield client
    finally:
        loop.call_soon_threadsafe(task.cancel)
        thread.join(PATIENCE)
        loop.close()


class Steps:
    """Counts the transformers engine's forward passes, each of which it slows down."""

    def __init__(self, monkeypatch, seconds=0.02):
        from sotlab.engines.transformers_engine import decoding

        self.count, forward = 0, decoding._forward

        def slow(*arguments):
            self.count += 1
            time.sleep(seconds)
            return forward(*arguments)

        monkeypatch.setattr(decoding, "_forward", slow)

    def at_rest(self, seconds=0.5):
        """The count, once it has stood still for so long."""
        while True:
            before = self.count
            time.sleep(seconds)
            if self.count == before:
                return before
