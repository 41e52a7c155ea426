"""A web server on loopback that misbehaves on request, and that can stand in for the Hub."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

DROP = "drop"


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.extra_headers, self.requests = {}, {}, []
        self.knows_ranges = True
        self.fault = lambda request: None
        """Gives a status, a status with headers, `DROP`, or None for a proper answer."""

    def fail(self, *faults, when=lambda request: True):
        """Answer the next requests with these faults, one each."""
        left = list(faults)
        self.fault = lambda request: left.pop(0) if left and when(request) else None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        fault = self.server.fault(self)
        if fault not in (None, DROP):
            status, headers = fault if isinstance(fault, tuple) else (fault, {})
            return self.answer(status, b"{}", headers)
        path = unquote(urlsplit(self.path).path)
        if path.startswith("/api/"):
            return self.answer(200, json.dumps(self.hub_answer(path)).encode(), {})
        data = self.server.files.get(path.split("/resolve/main")[-1].lstrip("/"))
        if data is None:
            return self.answer(404, b"", {})
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * self.server.knows_ranges
        return self.answer(
            206 if start else 200, data[start:], self.server.extra_headers, fault == DROP
        )

    do_CONNECT = do_POST = do_GET

    def hub_answer(self, path):
        if "/tree/" not in path and "/paths-info/" not in path:
            return {"id": "lab/corpus", "sha": "0" * 40}
        asked = unquote(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        return [
            {"type": "file", "path": name, "size": len(data), "oid": "0" * 40}
            for name, data in self.server.files.items()
            if not asked or name in asked
        ]

    def answer(self, status, data, headers, cut=False):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(data[: len(data) // 2] if cut else data)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()
