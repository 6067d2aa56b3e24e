"""As much of the Hugging Face hub as its clients need."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub import constants

COMMIT, STALE_COMMIT = "c" * 40, "d" * 40


def point_at(monkeypatch, address, cache):
    """Send this process's hub calls there, with an empty cache."""
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)


@contextmanager
def hub(repositories, lists_files=True):
    """A mirror on loopback. A repository is bytes by path, or the status that refuses it.

    As some mirrors do, its record of a model names a commit whose files it does not hold.
    """

    def entry(path, data):
        return {
            "type": "file",
            "path": path,
            "size": len(data),
            "oid": hashlib.sha1(data).hexdigest(),
        }

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            parts = unquote(urlsplit(self.path).path).strip("/").split("/")
            recorded = STALE_COMMIT if "models" in parts else COMMIT
            parts = [own for own in parts if own not in ("api", "models", "datasets")]
            name, (route, revision, *rest) = "/".join(parts[:2]), [*parts[2:], "", ""]
            files, path = repositories.get(name), "/".join(rest).rstrip("/")
            form = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            if files is None:
                return self.answer(404, b"", "RepoNotFound")
            if isinstance(files, int):
                return self.answer(files, b"")
            if revision not in ("", "main", COMMIT):
                return self.answer(404, b"", "RevisionNotFound")
            if route == "resolve" and path in files:
                return self.answer(200, files[path])
            if route == "paths-info":
                found = [entry(p, files[p]) for p in parse_qs(form)["paths"] if p in files]
            elif route == "tree" and not path and lists_files:
                found = [entry(*own) for own in files.items()]
            elif route in ("", "revision"):
                siblings = [{"rfilename": p} for p in files]
                found = {"id": name, "sha": recorded, "siblings": siblings}
            else:
                return self.answer(404, b"", "EntryNotFound")
            return self.answer(200, json.dumps(found).encode())

        do_HEAD = do_POST = do_GET

        def answer(self, status, data, error=""):
            self.send_response(status)
            own = {"content-length": len(data), "etag": hashlib.sha1(data).hexdigest()}
            for name, value in (own | {"x-repo-commit": COMMIT, "x-error-code": error}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
