"""Servers on loopback that count their traffic, and that can be slow or fail.

S3 is moto's server behind such a front. Google's and Hugging Face's are just as much of their
protocols as reading takes.
"""

import contextlib
import hashlib
import http.client
import json
import logging
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit

BUCKET = "speech"
COMMIT = "0" * 40
# moto takes the service from the signature, which it does not verify.
SIGNED = {
    "Authorization": "AWS4-HMAC-SHA256 Credential=dummy/20240101/us-east-1/s3/aws4_request",
    "Content-Type": "application/octet-stream",
}


class Server(ThreadingHTTPServer):
    """Serves `answer(method, target, headers, body)`, which gives a status, headers and content.

    `fault(number, method, target)` may give a status to send instead, "drop" to close the
    connection at once, or "cut" to close it halfway through the content.
    """

    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.reset()

    def reset(self, fault=lambda *_: None, delay=0.0):
        self.fault, self.delay = fault, delay
        self.requests, self.sent_bytes, self.faults = [], 0, 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may hang up at any time."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with server.lock:
            server.requests.append((self.command, self.path))
            fault = server.fault(len(server.requests), self.command, self.path)
            server.faults += fault is not None
        time.sleep(server.delay)
        if fault == "drop":
            return self.hang_up()
        if isinstance(fault, int):
            status, headers, content = fault, {}, b""
        else:
            status, headers, content = server.answer(self.command, self.path, self.headers, body)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            content = content[: len(content) // 2] if fault == "cut" else content
            with server.lock:
                server.sent_bytes += len(content)
            self.wfile.write(content)
        return self.hang_up() if fault == "cut" else None

    do_GET = do_HEAD = do_POST = respond

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)


def fail_now_and_then(number, method, target):
    """Fail one request in five, in each way in turn."""
    ways = ["drop", 503, "cut", 500, 429]
    return ways[number // 5 % len(ways)] if number % 5 == 2 else None


def send_file(path, headers, ranges=True):
    if not path.is_file():
        return 404, {}, b""
    content = path.read_bytes()
    own = {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
    if headers.get("If-Match", own["ETag"]) != own["ETag"]:
        return 412, {}, b""
    if ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", ""))):
        return 206, own, content[int(span[1]) : int(span[2]) + 1]
    return 200, own, content


def serve_folder(root, ranges=True):
    """Answer as a web server with index pages does."""

    def answer(method, target, headers, body):
        name = urlsplit(target).path
        path = Path(root, unquote(name).lstrip("/"))
        if not path.is_dir():
            return send_file(path, headers, ranges)
        if not name.endswith("/"):
            return 301, {"Location": f"{name}/"}, b""
        names = [quote(entry.name) + "/" * entry.is_dir() for entry in path.iterdir()]
        page = "".join(f'<a href="{name}">{name}</a>' for name in ["../", "?C=N", *names])
        return 200, {"Content-Type": "text/html"}, page.encode()

    return answer


def send_json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


def serve_as_gcs(root):
    """Answer as Google Cloud Storage's JSON API does."""

    def describe(path):
        status = path.stat()
        name = path.relative_to(root).as_posix()
        return {"name": name, "size": str(status.st_size), "generation": str(status.st_mtime_ns)}

    def answer(method, target, headers, body):
        url = urlsplit(target)
        query = parse_qs(url.query)
        name = unquote(url.path.partition(f"/b/{BUCKET}/o")[2]).lstrip("/")
        if "alt" in query:
            return send_file(root / name, headers)
        if name:
            return send_json(describe(root / name)) if (root / name).is_file() else (404, {}, b"")
        prefix = query.get("prefix", [""])[0]
        folder, _, start = prefix.rpartition("/")
        entries = sorted((root / folder).glob(f"{start}*"))
        items = [describe(entry) for entry in entries if entry.is_file()]
        folders = [f"{entry.relative_to(root).as_posix()}/" for entry in entries if entry.is_dir()]
        return send_json({"kind": "storage#objects", "items": items, "prefixes": folders})

    return answer


def serve_as_hub(root):
    """Answer as the Hugging Face Hub does for the dataset `team/speech`."""

    def describe(path):
        name = path.relative_to(root).as_posix()
        if path.is_dir():
            return {"type": "directory", "path": name, "oid": COMMIT}
        oid = hashlib.sha1(path.read_bytes()).hexdigest()
        return {"type": "file", "path": name, "size": path.stat().st_size, "oid": oid}

    def answer(method, target, headers, body):
        name = unquote(urlsplit(target).path)
        if "/resolve/main/" in name:
            return send_file(root / name.partition("/resolve/main/")[2], headers)
        if "/paths-info/" in name:
            paths = [root / path for path in parse_qs(body.decode())["paths"]]
            return send_json([describe(path) for path in paths if path.exists()])
        if "/tree/main" not in name:
            return send_json({"id": f"team/{BUCKET}", "sha": COMMIT})
        folder = root / name.partition("/tree/main")[2].lstrip("/")
        if not folder.is_dir():
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        return send_json([describe(entry) for entry in sorted(folder.iterdir())])

    return answer


@contextlib.contextmanager
def start_s3(root):
    """Start moto's server with a folder's files in BUCKET, and yield the front to it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()

    def forward(method, target, headers, body):
        connection = http.client.HTTPConnection(*moto.get_host_and_port())
        with contextlib.closing(connection):
            connection.request(method, target, body or None, dict(headers))
            response = connection.getresponse()
            kept = {name: value for name, value in response.getheaders() if name != "Connection"}
            return response.status, kept, response.read()

    try:
        assert forward("PUT", f"/{BUCKET}", SIGNED, b"")[0] == 200
        for path in filter(Path.is_file, Path(root).rglob("*")):
            target = quote(f"/{BUCKET}/{path.relative_to(root).as_posix()}")
            assert forward("PUT", target, SIGNED, path.read_bytes())[0] == 200
        with Server(forward) as front:
            yield front
    finally:
        moto.stop()
