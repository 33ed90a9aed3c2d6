"""Three sites that start at random times, are killed and restarted, and lose their store.

For many seeds: python3 tests/e2e/site_faults.py FIRST COUNT
"""

import contextlib
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import run
from numpy_model import distance
from servers import DIRECT, IMPATIENT
from sites import SMALL, Sites, replay
from webhdfs_server import WebHdfs


class RecordingStore(WebHdfs):
    """It remembers every file that it has had, since the sites prune them."""

    def __init__(self):
        super().__init__()
        self.versions = {}

    def op_rename(self, path, query, request):
        answer = super().op_rename(path, query, request)
        if (content := self.files.get(query["destination"])) is not None:
            self.versions.setdefault(query["destination"], []).append(content)
        return answer


def run_with_faults(seed, folder):
    """Returns how many faults there were, and how many updates the rounds lacked."""
    draws = random.Random(seed)
    kind, delay = draws.choice(["f32", "bf16", "int4", "int2"]), draws.choice([0, 0, 40])
    options = f"{SMALL} --sync diloco --sync-every 100 --sync-delay {delay} --steps 3030 --exchange-dtype {kind}"
    options += f" --log-every 500 --checkpoint-every {draws.choice([70, 1000])} --min-sites 2 --site-timeout 0.4"
    options += draws.choice(["", " --validation-fraction 0.2 --eval-every 300"])
    with RecordingStore() as store, contextlib.ExitStack() as stack:
        env = {**DIRECT, **IMPATIENT, **store.env}
        sites = Sites(folder, options, 3, exchange=f"{store.url}/joint", env=env)
        launches, finished, logs = {}, set(), {}
        starts = {site: time.monotonic() + draws.uniform(0, 1.5) for site in range(3)}
        faults, most_faults, next_fault, healed = 0, draws.randint(2, 6), time.monotonic() + 0.8, 0
        deadline = time.monotonic() + 90
        while len(finished) < 3:
            now = time.monotonic()
            assert now < deadline, logs
            for site in [site for site, start in starts.items() if start <= now]:
                launches[site] = stack.enter_context(sites.launch(site))
                del starts[site]
            for site, launch in list(launches.items()):
                code = launch.process.poll()
                if code is None:
                    continue
                assert code in (0, 4, 75, -signal.SIGKILL, -signal.SIGTERM), launch.stderr
                logs[site] = launches.pop(site).stderr[-500:]
                if code == 0:
                    finished.add(site)
                    continue
                starts[site] = now + draws.uniform(0, 1)
                if draws.random() < 0.25:
                    shutil.rmtree(sites.run_of(site).path, ignore_errors=True)
            if now >= healed:
                store.heal()
            if now >= next_fault and faults < most_faults and launches:
                faults, next_fault = faults + 1, now + draws.uniform(0.1, 0.9)
                fault = draws.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, "drop", "lose the answer"])
                if isinstance(fault, str):
                    store.fault, healed = (lambda _, kind=fault: kind), now + draws.uniform(0.05, 0.7)
                else:
                    draws.choice(list(launches.values())).process.send_signal(fault)
            time.sleep(0.005)
        store.heal()
        run(f"export --checkpoint {sites.exchange} --last --output {folder}/joint.safetensors", env=env)

    summaries = [sites.run_of(site).summary for site in range(3)]
    assert len(set(sites.hashes)) == 1
    assert len({str([summary.get(key) for key in ("sites", "steps", "best_step")]) for summary in summaries}) == 1
    rewritten = [path for path, versions in store.versions.items() if "/update-" in path and len(set(versions)) > 1]
    assert not rewritten
    files = {path.removeprefix("/joint/"): versions[0] for path, versions in store.versions.items()}
    final = sites.run_of(0).weights()
    assert distance(replay(files, sites.names, kind, momentum=0.5), final) == 0
    assert final["layers.0.weight"].tobytes() in (folder / "joint.safetensors").read_bytes()
    return faults, sum(summaries[0]["rounds"] - site["rounds"] for site in summaries[0]["sites"])


if __name__ == "__main__":
    for number in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        with tempfile.TemporaryDirectory() as scratch:
            print("seed {}: {} faults, {} updates left out".format(number, *run_with_faults(number, Path(scratch))))
