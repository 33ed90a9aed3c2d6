"""SeaweedFS, which checks every signature, and a relay in front of it that fails on request."""

import contextlib
import http.client
import json
import os
import subprocess
import time
from pathlib import Path
from urllib.parse import quote

from harness import need_program
from servers import DIRECT, LOOPBACK, Server, free_ports

KEY_ID, SECRET = "tester", "very/secret+key"
MEMBER = "member"  # The id of a key with rights below "team/" alone.


def ask(port, method, path, body=b"", headers=None):
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        answer = connection.getresponse()
        kept = {name: value for name, value in answer.getheaders() if name not in ("Transfer-Encoding", "Connection")}
        return answer.status, kept, answer.read()


class Seaweed(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        ports = free_ports(8)
        self.folder, self.filer_port, self.port = folder, ports[4], ports[6]
        identity = {"name": "tester", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
        member = {
            "name": MEMBER,
            "credentials": [{"accessKey": MEMBER, "secretKey": SECRET}],
            "actions": [f"{action}:runs/team/*" for action in ("Read", "Write", "List")],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity, member]}))
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        options = [
            *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
            *f"-ip={LOOPBACK} -ip.bind={LOOPBACK} -master.telemetry=false -master.peers=none -dir=.".split(),
            *[
                "-s3",
                "-s3.config=s3.json",
                "-s3.port.iceberg=0",
                "-s3.domainName=localhost",
                "-s3.localSocket=s3.sock",
                "-filer.localSocket=f.sock",
            ],
            *["-master.volumeSizeLimitMB=2000", "-volume.max=30", "-volume.minFreeSpace=0"],
        ]
        log = self.enter_context((folder / "log").open("w"))
        for part, port in zip(("master", "volume", "filer", "s3"), ports[1::2], strict=True):
            self.callback(Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink, missing_ok=True)
        command = [need_program("weed"), "server", *options]
        self.process = subprocess.Popen(command, cwd=folder, env={**os.environ, **DIRECT}, stdout=log, stderr=log)
        self.callback(self.process.wait)
        self.callback(self.process.kill)

    def wait_until_ready(self):
        deadline = time.monotonic() + 120
        while True:
            with contextlib.suppress(OSError):
                if ask(self.port, "GET", "/")[0] == 403 and self.plant("ready", b"x" * 5000) == 201:
                    return self
            assert self.process.poll() is None and time.monotonic() < deadline, (self.folder / "log").read_text()
            time.sleep(0.1)

    def plant(self, key, content):
        """Puts an object into the bucket "runs" by SeaweedFS's own interface."""
        return ask(self.filer_port, "PUT", f"/buckets/runs/{quote(key)}", content)[0]

    def names(self, folder):
        listing = ask(self.filer_port, "GET", f"/buckets/runs/{quote(folder)}/", headers={"Accept": "application/json"})
        return [Path(entry["FullPath"]).name for entry in json.loads(listing[2])["Entries"]]

    def content(self, key):
        status, _, body = ask(self.filer_port, "GET", f"/buckets/runs/{quote(key)}")
        return body if status == 200 else None


class Relay(Server):
    def __init__(self, seaweed, certificate=None):
        super().__init__()
        self.seaweed = seaweed
        endpoint = f"{'https' if certificate else 'http'}://{LOOPBACK}:{self.listen(certificate)}"
        # Nothing of the user's may lead a test to another server.
        self.env = {
            **DIRECT,
            **{name: "" for name in os.environ if name.startswith("AWS_")},
            "HOME": str(seaweed.folder),
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def answer(self, request):
        if not request.is_whole:
            return 400, {}, b""
        headers = {name: value for name, value in request.headers.items() if name != "Expect"}
        return ask(self.seaweed.port, request.command, request.path, request.body, headers)
