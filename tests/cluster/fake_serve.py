"""Takes the place of `sotlab serve`: fake_serve.py NOTES MODEL [KEY=VALUE ...] --host H --port P

A reply follows from its request's seed alone. The server describes itself in the folder NOTES, and
files there steer it: `refuse` fails every third seed; `die-TASK` ends it at once; `stall-TASK`
holds how many replies to give before it waits for that file to go. TASK is an array task or `none`.
"""

import json
import os
import random
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sotlab.engines.config import ModelConfig
from sotlab.engines.files import locate

NOTES, MODEL, *SETTINGS, _, HOST, _, PORT = sys.argv[1:]
KEY = os.environ.get("SOTLAB_SERVER_KEY")
TASK = os.environ.get("SLURM_ARRAY_TASK_ID", "none")
WEIGHTS = locate(ModelConfig(name=MODEL)).fingerprint
SERVED = json.dumps(
    {
        "weights": WEIGHTS,
        "options": {},
        "steer_layers": [],
        "width": 8,
        "template_variables": [],
        "is_float16": False,
    }
)
WORDS = ["Wait, no.", "Is that so?", "Let me check.", "But I disagree.", "So it is."]
turn, given = threading.Lock(), []


def must_wait():
    with suppress(FileNotFoundError):
        return len(given) >= int(Path(NOTES, f"stall-{TASK}").read_text())
    return False


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(200, {"object": "list", "data": [{"id": MODEL}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not self.path.endswith("/completions"):
            return self.answer(404, {})
        if Path(NOTES, "refuse").exists() and body["seed"] % 3 == 0:
            return self.answer(400, {"error": {"message": "scripted"}})
        with turn:
            while must_wait():
                Path(NOTES, "stalled").touch()
                time.sleep(0.05)
            given.append(body["seed"])
        rng = random.Random(body["seed"])
        text = f"<think>{' '.join(rng.choices(WORDS, k=4))}</think> Answer: {rng.choice('ABCD')}"
        choice = {"index": 0, "finish_reason": "stop", "message": {"content": text}}
        usage = {"prompt_tokens": 7, "completion_tokens": len(text) // 4}
        return self.answer(200, {"choices": [choice], "usage": usage})

    def answer(self, status, body):
        if KEY and self.path != "/health" and self.headers["authorization"] != f"Bearer {KEY}":
            status, body = 401, {}
        text = json.dumps(body).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(text)))
            self.send_header("x-sotlab", SERVED)
            self.end_headers()
            self.wfile.write(text)


if Path(NOTES, f"die-{TASK}").exists():
    sys.exit("no room for the weights")
about = {"pid": os.getpid(), "model": MODEL, "settings": SETTINGS, "key": KEY, "host": HOST}
about |= {"node": os.environ.get("SLURMD_NODENAME"), "gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}
Path(NOTES, f"{os.getpid()}.json").write_text(json.dumps(about))
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer((HOST, int(PORT)), Handler).serve_forever()
