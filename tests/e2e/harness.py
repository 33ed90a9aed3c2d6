"""Runs the real executable, alone or under mpirun, and reads what it leaves behind."""

import contextlib
import importlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("CODISTILL_BUILD", ROOT / "build"))
EXECUTABLE = BUILD / "bin" / "codistill"
MPIRUN = os.environ.get("CODISTILL_MPIRUN", "mpirun")
ON_GPUS = os.environ.get("CODISTILL_CUDA") == "ON"
DEVICE, TRANSPORT, UNIT = ("gpu", "nccl", "GPU") if ON_GPUS else ("cpu", "mpi", "CPU rank")
SAMPLES = ROOT / "tests" / "samples"
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
# Jobs that share Open MPI's session folder, which is in TMPDIR, race to create and remove it.
OWN_TMPDIR = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
MPI_ENVIRONMENT = {
    "TMPDIR": OWN_TMPDIR.name,
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    # Tests compare bits, and the default depends on how many ranks share the machine.
    "OMP_NUM_THREADS": "1",
}
# A short job otherwise spends much of its time on a survey of PCI devices and on clearing PMIx's shared memory.
QUICK_START = {"HWLOC_PLUGINS_PATH": "/nonexistent", "HWLOC_COMPONENTS": "-linux:pci,-linux:io", "PMIX_MCA_gds": "hash"}
# After a rank has failed, mpirun otherwise spends two seconds asking the dead to leave.
QUICK_EXIT = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}
# Most tests count steps and checkpoints, or compare with a reference that takes the rows as they are. So `train` gets
# each of these options unless a test has one of those beside it, or asks for the defaults.
PLAIN_OPTIONS = {
    "--epochs=5": ["--epochs", "--steps"],
    "--normalize=auto": ["--normalize"],
    "--normalize-targets=none": ["--normalize-targets"],
    "--checkpoint-every=epoch": ["--checkpoint-every"],
}


def with_plain_options(words):
    names = {word.split("=")[0] for word in words}
    if words[:1] != ["train"] or names & {"--config", "--help", "-h"} or len(words) == 1:
        return words
    return ["train", *(option for option, rivals in PLAIN_OPTIONS.items() if names.isdisjoint(rivals)), *words[1:]]


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    def lines(self, prefix):
        # Open MPI 5 ends its notice of an abort with a zero byte.
        return [line for line in self.stderr.replace("\0", "").splitlines() if line.startswith(prefix)]

    @property
    def error(self):
        """The error message, of which there must be exactly one."""
        errors = self.lines("error: ")
        assert len(errors) == 1, self.stderr
        return errors[0]


def skip_on_gpus():
    if ON_GPUS:
        pytest.skip("its fault is planted in MPI or a matrix library for CPUs, which a GPU build does not compute with")


def missing(what):
    """Skips a test for want of a tool that jobs/test.sh installs where it can. In CI it must be there."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def cached(name):
    """A variable of the build's CMake cache."""
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def need_program(name):
    return shutil.which(name) or missing(f"the program {name} on PATH")


def need_module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        missing(f"the Python module {name}")


class Launch:
    """A running `codistill ARGUMENTS`. Without `ranks` it runs alone; `prefix` goes in front of the whole command.

    `fault` names a library of tests/faults to preload into the ranks. Use it in a `with`, which ends what is left.
    """

    def __init__(
        self, arguments, ranks=None, env=None, cwd=None, fault=None, prefix=(), executable=EXECUTABLE, defaults=False
    ):
        if "BAD_CALL" in (env or {}):
            skip_on_gpus()
        words = shlex.split(arguments)
        program = [str(executable), *(words if defaults else with_plain_options(words))]
        if fault:
            program = ["env", f"LD_PRELOAD={BUILD}/tests/faults/{fault}.so", *program]
        launcher = [MPIRUN, "-n", str(ranks)] if ranks else []
        self.stack = contextlib.ExitStack()
        # A test may run several jobs at once.
        session = self.stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        self.stdout_file, self.stderr_file = Path(session, "stdout"), Path(session, "stderr")
        with self.stdout_file.open("w") as stdout, self.stderr_file.open("w") as stderr:
            self.process = subprocess.Popen(
                [*prefix, *launcher, *program],
                env={**os.environ, **MPI_ENVIRONMENT, **QUICK_START, **QUICK_EXIT, "TMPDIR": session, **(env or {})},
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            for pid in [*descendants(self.process.pid), self.process.pid]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()
        self.stack.close()

    @property
    def stderr(self):
        return self.stderr_file.read_text(errors="replace")

    def rank_pids(self, also_among=()):
        """The process of each rank that has started, by rank."""
        pids = {}
        for pid in [*descendants(self.process.pid), *also_among]:
            with contextlib.suppress(OSError):
                for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    if entry.startswith(b"OMPI_COMM_WORLD_RANK="):
                        pids[int(entry.split(b"=")[1])] = pid
        return pids

    def wait_until(self, condition, timeout=60):
        """Returns once the condition holds. The job must still be running until then."""
        deadline = time.monotonic() + timeout
        while not condition():
            assert self.process.poll() is None or condition(), f"the job ended first:\n{self.stderr}"
            assert time.monotonic() < deadline, f"still waiting after {timeout} s:\n{self.stderr}"
            time.sleep(0.002)

    def finish(self, expect=0, timeout=120):
        """Waits for the end. `expect` is the exit code that it must have, or None for any."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the job hangs:\n{self.stderr}") from None
        result = Result(self.process.returncode, self.stdout_file.read_text(errors="replace"), self.stderr)
        assert expect is None or result.code == expect, f"exit code {result.code}:\n{result.stderr}"
        return result


def descendants(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += [int(child) for child in listing.read_text().split()]
    return children + [grandchild for child in children for grandchild in descendants(child)]


def run(arguments, ranks=None, expect=0, **options):
    with Launch(arguments, ranks, **options) as launch:
        return launch.finish(expect)


def open_mpi_version():
    """The major one."""
    return int(re.search(r"(\d+)\.\d", subprocess.check_output([MPIRUN, "--version"], text=True))[1])


def shell(script, cwd=None, env=None):
    """Runs a Bash script, of which every command must succeed."""
    with Launch(shlex.join(["-eo", "pipefail", "-c", script]), executable="bash", cwd=cwd, env=env) as launch:
        result = launch.finish(expect=None, timeout=300)
    assert result.code == 0, f"exit code {result.code} from\n{script}\n{result.stdout}{result.stderr}"
    return result


@dataclass
class RunFolder:
    path: Path

    @property
    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    @property
    def hashes(self):
        return [team["weights_hash"] for team in self.summary["teams"]]

    @property
    def metrics(self):
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    @property
    def untimed_metrics(self):
        return [{key: value for key, value in line.items() if not key.endswith("_seconds")} for line in self.metrics]

    @property
    def checkpoints(self):
        return sorted((self.path / "checkpoints").glob("checkpoint-*.h5"), key=lambda path: (len(path.name), path))

    def weights(self, team=0):
        return read_weights(self.checkpoints[-1], team)


def train(out, arguments, ranks=None, **options):
    run(f"train --out {out} {arguments}", ranks, **options)
    return RunFolder(Path(out))


def read_weights(path, team=0):
    with h5py.File(path) as file:
        return {name: tensor[...] for name, tensor in file[f"teams/{team}/model"].items()}


def write_h5(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, values in datasets.items():
            file[name] = values
    return path


def make_rows(rows=200, features=12, classes=4, seed=0):
    """Features, and labels that a linear model can learn: the same rule for every seed."""
    x = np.random.default_rng(seed).normal(size=(rows, features)).astype("f4")
    return x, (x @ np.random.default_rng(1000).normal(size=(features, classes))).argmax(1)


def write_rows(path, **options):
    x, y = make_rows(**options)
    return write_h5(path, x=x, y=y)
