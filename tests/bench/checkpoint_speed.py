"""What a checkpoint of 400 MB costs on 2 ranks, beside torch.save and dd on the same disk.

    python3 tests/bench/checkpoint_speed.py [--torch-python PYTHON] [--folder DIR]

The three take turns in each round, and medians are compared. The exit code is 1 if a target is missed.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import h5py
import numpy as np
from harness import train, write_rows

RANKS = 2
TORCH_SAVE = """
import os, sys, time
import numpy as np, torch
state = {name: torch.from_numpy(values) for name, values in np.load(sys.argv[1]).items()}
start = time.perf_counter()
with open(sys.argv[2], "wb") as file:
    torch.save(state, file)
    file.flush()
    os.fsync(file.fileno())
print(time.perf_counter() - start)
"""


def export_state(checkpoint, path):
    """The checkpoint's tensors, in a form that PyTorch's interpreter reads without h5py."""
    with h5py.File(checkpoint) as file:
        names = []
        file.visit(names.append)
        np.savez(path, **{name: file[name][...] for name in names if isinstance(file[name], h5py.Dataset)})


def time_torch(python, state, target):
    done = subprocess.run([python, "-c", TORCH_SAVE, state, target], stdout=subprocess.PIPE, text=True, check=True)
    return float(done.stdout)


def time_dd(size, target):
    start = time.perf_counter()
    copy = ["dd", "if=/dev/zero", f"of={target}", "bs=16M", f"count={size}", "iflag=count_bytes"]
    subprocess.run([*copy, "conv=fsync", "status=none"], check=True)
    return time.perf_counter() - start


def measure_round(scratch, options):
    out, state, target = scratch / "run", scratch / "state.npz", scratch / "target"
    model = f"--hidden {options.width},{options.width} --batch-size 8 --steps 2 --checkpoint-every 1h"
    os.sync()
    folder = train(out, f"--data {scratch}/rows.h5 {model}", RANKS)
    costs, size = folder.summary["checkpoints"], folder.checkpoints[-1].stat().st_size
    assert costs["count"] == 1
    if not state.exists():
        export_state(folder.checkpoints[-1], state)
        print(f"{size / 1e6:.0f} MB of state on {RANKS} ranks, in {scratch}")
    shutil.rmtree(out)
    seconds = {"pause": costs["pause_seconds"], "write": costs["write_seconds"]}
    os.sync()
    seconds["torch.save"] = time_torch(options.torch_python, state, target)
    target.unlink()
    os.sync()
    seconds["dd"] = time_dd(size, target)
    target.unlink()
    print("  ".join(f"{name} {value:.3f} s" for name, value in seconds.items()), flush=True)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--width", type=int, default=5800, help="of the two hidden layers; 5800 gives 405 MB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        write_rows(Path(scratch, "rows.h5"))
        rounds = [measure_round(Path(scratch), options) for _ in range(options.rounds)]
    median = {name: statistics.median(seconds[name] for seconds in rounds) for name in rounds[0]}
    pause, speed = median["pause"] / median["torch.save"], median["dd"] / median["write"]
    print(f"Training pauses for {pause:.3f} of the time of torch.save and fsync (target: at most 0.1).")
    print(f"The write, with checksums and reading back, has {speed:.2f} of dd's speed (target: at least 0.5).")
    return 0 if pause <= 0.1 and speed >= 0.5 else 1


if __name__ == "__main__":
    sys.exit(main())
