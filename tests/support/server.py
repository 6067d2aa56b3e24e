"""A scripted OpenAI-compatible server on a loopback port."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def chat_answer(content, finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"content": content, **message}}
    return {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


class FakeServer(ThreadingHTTPServer):
    """`answer(body)` returns JSON, chunks to stream, or a status with or without a message.

    None drops the connection. With `trickle`, a reply's body is spaces that never end.
    """

    request_queue_size = 128

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = lambda body: chat_answer(f"seed {body['seed']}")
        self.extra_headers, self.requests, self.keys = {}, [], []
        self.delay = self.active = self.most_active = 0
        self.trickle = False
        self.models = [{"id": "served", "owned_by": "vllm"}]
        self.routes = {}  # Answers on other routes than OpenAI's, by path.
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        listed = {"object": "list", "data": self.server.models}
        self._send(
            listed if self.path.endswith("/models") else self.server.routes.get(self.path, 404)
        )

    def do_POST(self):
        server = self.server
        sent = self.rfile.read(size := int(self.headers["content-length"]))
        if len(sent) < size:  # Its client was killed.
            return None
        body = json.loads(sent)
        if not self.path.endswith("/completions"):
            return self._send(server.routes.get(self.path, 404))
        with server.lock:
            server.requests.append(body)
            server.keys.append(self.headers["authorization"])
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        time.sleep(server.delay)
        answer = server.answer(body)
        with server.lock:
            server.active -= 1
        if server.trickle:
            return self._trickle()
        return None if answer is None else self._send(answer)

    def _trickle(self):
        self.send_response(200)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while True:
                self.wfile.write(b" ")
                time.sleep(0.05)

    def _send(self, answer):
        answer = (answer, "scripted") if isinstance(answer, int) else answer
        status = answer[0] if isinstance(answer, tuple) else 200
        text = json.dumps(answer if status == 200 else {"error": {"message": answer[1]}})
        if isinstance(answer, list):
            text = (
                "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in answer) + "data: [DONE]\n\n"
            )
        kind = "text/event-stream" if isinstance(answer, list) else "application/json"
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            headers = {
                "content-type": kind,
                "content-length": len(text),
                **self.server.extra_headers,
            }
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())
