#!/usr/bin/python3
"""Sites as separate jobs: their speed over a slow link to the store, many of them, and one that stays away."""

import argparse
import contextlib
import json
import queue
import signal
import socket
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parents[2] / folder) for folder in ["tests/e2e", "jobs"])
from harness import Launch, RunFolder, run, write_rows
from s3_server import Relay, Seaweed
from servers import LOOPBACK
from sites import Sites
from study_cases import COMMON, GPT2
from study_data import write_bible


class SlowLink(contextlib.ExitStack):
    """A TCP relay on loopback. Each direction has the delay, and a rate that all its connections share."""

    def __init__(self, target, delay, bits_per_second):
        super().__init__()
        self.target, self.delay, self.rate = target, delay, bits_per_second / 8
        self.busy_until, self.lock = [0, 0], threading.Lock()
        self.server = self.enter_context(socket.create_server((LOOPBACK, 0)))
        self.url = f"http://{LOOPBACK}:{self.server.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                ends = self.server.accept()[0], socket.create_connection((LOOPBACK, self.target))
                for direction in range(2):
                    ends[direction].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    pieces = queue.Queue(64)
                    threading.Thread(target=self.take, args=[ends[direction], direction, pieces], daemon=True).start()
                    threading.Thread(target=self.deliver, args=[ends[1 - direction], pieces], daemon=True).start()

    def take(self, source, direction, pieces):
        with contextlib.suppress(OSError):
            while piece := source.recv(1 << 15):
                with self.lock:
                    sent = max(self.busy_until[direction], time.monotonic()) + len(piece) / self.rate
                    self.busy_until[direction] = sent
                pieces.put((sent + self.delay, piece))
                time.sleep(max(0, sent - time.monotonic() - 0.02))
        pieces.put(None)

    @staticmethod
    def deliver(sink, pieces):
        with contextlib.suppress(OSError):
            while item := pieces.get():
                time.sleep(max(0, item[0] - time.monotonic()))
                sink.sendall(item[1])
            sink.shutdown(socket.SHUT_WR)


def seconds_of(folder):
    """From before the first step to after the last merge."""
    return folder.summary["teams"][0]["samples"] / folder.summary["samples_per_second"]


def finish(launches):
    with contextlib.ExitStack() as stack:
        for launch in [stack.enter_context(launch) for launch in launches]:
            launch.finish(timeout=3600)


def slow_store(folder, options):
    model = f"--hidden 2230,2230 --batch-size 128 --steps {options.rounds * options.sync_every} --log-every 1000"
    merging = f"--sync diloco --sync-every {options.sync_every} --sync-delay {options.sync_delay}"
    data = [write_rows(folder / f"{site}.h5", rows=20_000, seed=site) for site in range(2)]
    print("| Training | Seconds | Of the speed alone | Seconds waiting |\n|---|---|---|---|")
    finish([Launch(f"train --data {data[0]} {model} --out {folder}/alone", defaults=True)])
    alone = seconds_of(RunFolder(folder / "alone"))
    print(f"| One site alone | {alone:.0f} | | |", flush=True)
    with Seaweed(folder) as seaweed, Relay(seaweed.wait_until_ready()) as direct, contextlib.ExitStack() as stack:
        links = [stack.enter_context(SlowLink(seaweed.port, 0.1, 20e6)) for _ in range(2)]
        sites = Sites(folder, f"{model} {merging} --exchange-dtype int4", exchange="s3://runs/joint", data=data)
        finish(sites.launch(i, env={**direct.env, "AWS_ENDPOINT_URL": links[i].url}, defaults=True) for i in range(2))
    runs = [sites.run_of(site) for site in range(2)]
    seconds, waiting = max(map(seconds_of, runs)), max(one.summary["teams"][0]["wait_seconds"] for one in runs)
    print(f"| Two sites, `int4` | {seconds:.0f} | {alone / seconds:.0%} | {waiting:.1f} |")
    return alone / seconds >= 0.9


def many_sites(folder, _):
    names = [f"site-{number}" for number in range(16)]
    options = "--hidden 256,256 --sync diloco --sync-every 20 --steps 400 --exchange-dtype int4 --min-sites 12"
    with Seaweed(folder) as seaweed, Relay(seaweed.wait_until_ready()) as s3:
        sites = Sites(folder, options, 16, exchange="s3://runs/joint", env=s3.env, names=names)
        finish(sites.launch(site, defaults=True) for site in range(16))
        status = json.loads(run("status s3://runs/joint --json", env=s3.env).stdout)["sites"]
    print(
        f"16 sites end with {len(set(sites.hashes))} model, after {min(site['rounds'] for site in status)} rounds each."
    )
    sent, received = (statistics.mean(site[key] for site in status) / 1e6 for key in ("bytes_sent", "bytes_received"))
    print(
        f"A site sends {sent:.1f} MB, receives {received:.1f} MB, and makes {len(s3.log) / 320:.0f} requests a round."
    )
    return len(set(sites.hashes)) == 1


def stay_away(sites, launches):
    """East leaves after round 9, and returns for round 22."""
    launches[2].wait_until(sites.file(2, "update-000009").exists, 600)
    launches[2].process.send_signal(signal.SIGTERM)
    launches.pop().finish(75)
    launches[0].wait_until((sites.exchange / "records/update-000021.safetensors").exists, 600)
    for launch in launches:
        launch.process.send_signal(signal.SIGSTOP)
    launches.append(sites.launch(2, defaults=True))
    launches[2].wait_until(sites.file(2, "update-000022").exists, 600)
    for launch in launches:
        launch.process.send_signal(signal.SIGCONT)


def absence(folder, options):
    data = write_bible(folder, 464, 32)
    common = f"{COMMON} {GPT2} --lr 0.006 --batch-size 8 --steps 1500 --split-data --sync diloco --min-sites 2"
    means = []
    print("| Three sites | Rounds of the third | Test loss |\n|---|---|---|")
    for is_away in False, True:
        losses, rounds = [], []
        for seed in range(options.seeds):
            (own := folder / f"{is_away}-{seed}").mkdir()
            words = f"{common} --seed {seed} --data-seed {seed} --test-data {data.test} --site-timeout 5"
            sites = Sites(own, words, 3, data=[folder / "train.txt"] * 3)
            launches = [sites.launch(site, defaults=True) for site in range(3)]
            if is_away:
                stay_away(sites, launches)
            finish(launches)
            losses.append(sites.run_of(0).summary["teams"][0]["test_loss"])
            rounds.append(sites.run_of(0).summary["sites"][2]["rounds"])
        means.append(statistics.mean(losses))
        print(f"| {'One away' if is_away else 'All present'} | {statistics.mean(rounds):g} | {means[-1]:.3f} |")
    return means[1] - means[0] <= 0.03


def main():
    parts = {"slow-store": slow_store, "many-sites": many_sites, "absence": absence}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts), help="what to measure")
    parser.add_argument("--rounds", type=int, default=20, help="over the slow link")
    parser.add_argument("--sync-every", type=int, default=400, help="over the slow link")
    parser.add_argument("--sync-delay", type=int, default=300, help="over the slow link")
    parser.add_argument("--seeds", type=int, default=3, help="of the absence")
    options = parser.parse_args()
    all_met = True
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            print()
            is_met = parts[name](Path(folder), options)
        print(f"{name} {'meets' if is_met else 'MISSES'} its target.")
        all_met &= is_met
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
