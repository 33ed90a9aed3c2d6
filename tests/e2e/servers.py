"""What the test servers share. They listen on loopback only, and fail on request."""

import contextlib
import itertools
import os
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import BUILD, MPI_ENVIRONMENT, need_program

LOOPBACK = "127.0.0.1"
DIRECT = {"no_proxy": "*", "NO_PROXY": "*"}
IMPATIENT = {"CODISTILL_STORAGE_ATTEMPTS": "1"}


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def serve(self):
        owner = self.server.owner
        length = int(self.headers.get("Content-Length", 0))
        self.body = self.rfile.read(length)
        self.is_whole = len(self.body) == length
        owner.log.append(f"{self.command} {self.path}")
        fault = owner.fault(self)
        self.close_connection = fault in ("drop", "lose the answer", "cut the answer") or not self.is_whole
        if fault == "drop":
            return
        if isinstance(fault, int):
            fault = (fault, {}, b"<html>try later</html>")
        status, headers, body = fault if isinstance(fault, tuple) else owner.answer(self)
        if fault == "lose the answer":
            return
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if fault == "cut the answer" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


class Server(contextlib.ExitStack):
    """A subclass has `answer(request)`, which gives the status, the headers and the body.

    `fault(request)` comes first. It may block, change the body, or return a status, a whole answer, "drop",
    "lose the answer" or "cut the answer".
    """

    def __init__(self):
        super().__init__()
        self.log = []
        self.gate = threading.Event()
        self.callback(self.gate.set)
        self.heal()

    def heal(self):
        self.fault = lambda _: None

    def hold(self, _request=None):
        """A fault: the request waits until the gate is set."""
        self.gate.wait(120)

    def fail_in_turn(self, faults, every):
        """Each n-th request fails, with the next of these faults."""
        turns = itertools.cycle([turn for fault in faults for turn in [*[None] * (every - 1), fault]])
        self.fault = lambda _: next(turns)

    def listen(self, certificate=None):
        server = ThreadingHTTPServer((LOOPBACK, 0), Request)
        server.owner = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return server.server_address[1]


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def self_signed(path, name=f"IP:{LOOPBACK}"):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", path.with_suffix(".key")]
    subject = ["-subj", "/CN=test", "-addext", f"subjectAltName={name}"]
    subprocess.run(
        [need_program("openssl"), "req", "-x509", *key, *subject, "-out", path], check=True, capture_output=True
    )
    return path


def assert_keeps_the_contract(url, env, tests="*"):
    result = subprocess.run(
        [BUILD / "tests" / "test_storage", f"--gtest_filter=Contract.{tests}", "--gtest_color=no"],
        env={**os.environ, **MPI_ENVIRONMENT, **env, "CONTRACT_URL": url},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert result.returncode == 0 and "[       OK ]" in result.stdout, result.stdout + result.stderr
