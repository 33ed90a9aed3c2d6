"""Kills training jobs at seeded random moments. As a script, it does so many times: kills.py [--kills 200]"""

import argparse
import contextlib
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import Launch
from resuming import MODEL, assert_finishes_unharmed, ckpt, numbers

LENGTH = "--steps 24 --schedule cosine --checkpoint-every 1 --keep 2"


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def partial_files(out):
    return set(out.glob("checkpoints/.*.codistill-tmp"))


def has_ended(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    return True


def wait_for_end(pids):
    """mpirun may leave a moment before the ranks that it has killed."""
    deadline = time.monotonic() + 60
    while not all(map(has_ended, pids)):
        assert time.monotonic() < deadline, "a rank has outlived its job"
        time.sleep(0.002)


def kill_once(out, arguments, ranks, chance, aim_at_write):
    """Returns "during a write" or "elsewhere", or None if the job was too quick."""
    target = max(numbers(out), default=-1) + chance.randrange(6)
    victim_ranks = range(ranks) if chance.random() < 0.5 else [chance.randrange(ranks)]
    stale = partial_files(out)
    with Launch(f"train --out {out} {arguments}", ranks) as job:
        pids = {}

        def target_reached():
            if len(pids) < ranks:
                pids.update(job.rank_pids())
            return len(pids) == ranks and max(numbers(out), default=-1) >= target

        job.wait_until(lambda: target_reached() or job.process.poll() is not None)
        victims = [pids[rank] for rank in victim_ranks if rank in pids]
        while True:
            time.sleep(chance.uniform(0, 0.01))
            if job.process.poll() is not None:
                job.finish()
                return None
            # The victims are frozen first, so a partial file that is there now was there when they died.
            send(victims, signal.SIGSTOP)
            writing = partial_files(out) - stale
            if writing or not aim_at_write:
                break
            send(victims, signal.SIGCONT)
        send(victims, signal.SIGKILL)
        code = job.finish(expect=None).code
        wait_for_end(pids.values())
    if numbers(out):
        assert ckpt(f"verify {out}")["valid"]
    return None if code == 0 else "during a write" if writing else "elsewhere"


def kill_many(ranks, kills, seed):
    """Kills each run twice, the second time after it has resumed, and then lets the same command finish it."""
    chance = random.Random(seed)
    arguments = f"{MODEL[ranks]} {LENGTH}"
    moments = Counter()
    while moments.total() < kills:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "run")
            for _ in range(2):
                if moment := kill_once(out, arguments, ranks, chance, aim_at_write=moments.total() % 3 != 2):
                    moments[moment] += 1
            assert not assert_finishes_unharmed(out, ranks, arguments).lines("warning: " + str(out))
    return moments


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="half of them at 2 ranks, half at 4")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    for ranks in (2, 4):
        moments = kill_many(ranks, options.kills // 2, options.seed + ranks)
        print(f"{ranks} ranks: {dict(moments)}. Every run ended with the unbroken run's weights.", flush=True)


if __name__ == "__main__":
    main()
