"""Runs sites as jobs of their own, and reads and replays their exchange in NumPy."""

import contextlib
import json
import struct
import threading
from pathlib import Path

import numpy as np
from harness import Launch, RunFolder, need_module, run, train, write_rows

NAMES = ["north", "south", "east", "west"]
SMALL = "--hidden 24,16 --batch-size 16 --lr 0.01 --log-every 7 --checkpoint-every 10m"


class Sites:
    """Sites whose data and run folders lie in `folder`. Each has other rows, and another number of them."""

    def __init__(self, folder, options, count=2, exchange=None, data=None, env=None, names=NAMES):
        self.folder, self.options, self.names, self.env = Path(folder), options, names[:count], env
        self.exchange = exchange or self.folder / "exchange"
        self.data = data or [write_rows(self.folder / f"{i}.h5", rows=70 + 25 * i, seed=i) for i in range(count)]

    def run_of(self, site):
        return RunFolder(self.folder / f"run-{site}")

    def launch(self, site, more="", ranks=None, exchange=None, **options):
        names = f"--sites {','.join(self.names)} --site {self.names[site]}"
        files = f"--data {self.data[site]} --out {self.run_of(site).path} --exchange {exchange or self.exchange}"
        return Launch(f"train {names} {files} {self.options} {more}", ranks, **{"env": self.env, **options})

    def run(self, site, more="", expect=0, **options):
        with self.launch(site, more, **options) as launch:
            return launch.finish(expect)

    def run_all(self, sites=None, more=None, ranks=None, expect=0, **options):
        """`more` and `ranks` are by site."""
        with contextlib.ExitStack() as stack:
            launches = [
                stack.enter_context(self.launch(site, (more or {}).get(site, ""), ranks and ranks[site], **options))
                for site in sites or range(len(self.names))
            ]
            return [launch.finish(expect) for launch in launches]

    @property
    def hashes(self):
        return [self.run_of(site).hashes[0] for site in range(len(self.names))]

    def as_one_job(self, team_size=1, **options):
        data = " ".join(f"--data {path}" for path in self.data)
        return train(self.folder / "one-job", f"{data} {self.options}", team_size * len(self.names), **options)

    def file(self, site, name):
        return self.exchange / "sites" / self.names[site] / f"{name}.safetensors"

    def rounds_of(self, site, kind="update"):
        return sorted(int(path.stem.split("-")[1]) for path in self.file(site, "").parent.glob(f"{kind}-*"))


def assert_sites_match_one_job(folder, url, env, more):
    sites = Sites(folder, f"{SMALL} --sync diloco --sync-every 5 --sync-delay 2 --steps 13", exchange=url, env=env)
    sites.run_all(more={0: more, 1: more})
    assert sites.hashes == sites.as_one_job().hashes
    status = json.loads(run(f"status {url} --json", env=env).stdout)
    assert [(site["state"], site["rounds"]) for site in status["sites"]] == [("finished", 3)] * 2
    run(f"export --checkpoint {url} --output {folder}/joint.safetensors", env=env)
    assert sites.run_of(0).weights()["layers.0.weight"].tobytes() in (folder / "joint.safetensors").read_bytes()


def read_message(content):
    """The facts, and the tensors by name."""
    length = struct.unpack("<Q", content[:8])[0]
    header = json.loads(content[8 : 8 + length])
    facts = header.pop("__metadata__")
    assert content == with_checksum(content)
    types = {"F32": "<f4", "BF16": "<u2", "U8": "u1"}
    payload = content[8 + length :]
    return facts, {
        name: np.frombuffer(payload[slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in header.items()
    }


def with_checksum(content):
    at = content.index(b'"checksum":"') + 12
    digits = need_module("xxhash").xxh3_64_hexdigest(content[:at] + b"0" * 16 + content[at + 16 :])
    return content[:at] + digits.encode() + content[at + 16 :]


def quantized(values, kind):
    """What arrives of one tensor's values, by the manual's description."""
    blocks = []
    for block in np.split(values.ravel().astype("f4"), range(256, values.size, 256)):
        if kind == "int4":
            scale = np.abs(block).max() / np.float32(7)
            blocks.append(np.round(block / scale) * scale if scale else block)
        else:
            scale = np.float32(np.sqrt(np.mean(block.astype("f8") ** 2)))
            blocks.append(np.where(block >= 0, 1, -1) * np.where(np.abs(block) >= scale, 1.5, 0.5) * scale)
    return np.concatenate(blocks).reshape(values.shape).astype("f4")


def outer_gradient(sent, merged, kind):
    if kind == "f32":
        return merged - sent
    if kind == "bf16":
        return (sent.astype("u4") << 16).view("f4")
    bits, zero = {"int4": (4, 8), "int2": (2, 1.5)}[kind]
    blocks = []
    for block in np.split(sent, range(4 + 32 * bits, sent.size, 4 + 32 * bits)):
        codes = (block[4:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1).ravel().astype("f4")
        blocks.append((codes - np.float32(zero)) * block[:4].copy().view("f4"))
    return np.concatenate(blocks)[: merged.size].reshape(merged.shape)


def replay(files, names, kind, momentum):
    """The last merge, from the first snapshot and the records. `files` has the contents by their paths."""
    first = next(content for path, content in files.items() if path.endswith("snapshot-000000.safetensors"))
    merged = dict(read_message(first)[1])
    velocity = {name: np.zeros_like(values) for name, values in merged.items()}
    for path in sorted(path for path in files if path.startswith("records/update-")):
        record = read_message(files[path])[0]
        listed = [site for site in names if f"site/{site}" in record]
        updates = [read_message(files[path.replace("records", f"sites/{site}")]) for site in listed]
        assert [facts["checksum"] for facts, _ in updates] == [record[f"site/{site}"] for site in listed]
        rows = np.array([float(facts["rows"]) for facts, _ in updates])
        for name, weights in merged.items():
            mean = np.zeros_like(weights)
            for share, (_, tensors) in zip((rows / rows.sum()).astype("f4"), updates, strict=True):
                mean += share * outer_gradient(tensors[name], weights, kind)
            velocity[name] = mean + np.float32(momentum) * velocity[name]
            merged[name] = weights - (mean + np.float32(momentum) * velocity[name])
    return merged


def contents_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextlib.contextmanager
def repeating(work, pause):
    """Calls `work` on another thread, until the block ends."""
    done = threading.Event()

    def loop():
        while not done.wait(pause):
            work()

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
