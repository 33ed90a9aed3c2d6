"""Runs clang-tidy on the files of a build that have not passed before: tidy.py BUILD_FOLDER STAMP_FOLDER

A stamp is named after all that decides the verdict: clang-tidy, its settings, the file's commands, and the text of
every file that it includes. The clone's own path is left out, so that clones share their stamps.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFIG = ROOT / ".clang-tidy"
TIDY = Path(shutil.which("clang-tidy-22") or sys.exit("error: clang-tidy-22 is not installed.")).resolve()
CORES = len(os.sched_getaffinity(0))
STAMP_SECONDS = 30 * 24 * 3600


def digest(content: bytes) -> str:
    return hashlib.sha256(content.replace(bytes(ROOT) + b"/", b"")).hexdigest()


@functools.cache
def describe(path: str) -> str:
    return f"{path} {digest(Path(path).read_bytes())}"


def commands_by_file(database: Path) -> dict[str, list[str]]:
    commands = defaultdict(list)
    for entry in json.loads(database.read_text()):
        if "/sanitized_" not in entry["file"]:  # Those are copies of the library's files.
            commands[entry["file"]].append(entry["command"])
    return commands


def includes_by_file(database: Path) -> dict[str, set[str]]:
    """Empty if any file cannot be scanned. Then all are checked, and clang-tidy says what is wrong."""
    includes: dict[str, set[str]] = defaultdict(set)
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        scan = [f"{TIDY.parent}/clang-scan-deps", f"--compilation-database={database}", f"-j={CORES}"]
        rules = subprocess.check_output(scan, text=True, stderr=subprocess.DEVNULL)
        for rule in rules.replace("\\\n", " ").splitlines():
            _target, source, *headers = (word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", rule))
            includes[source].update([source, *headers])
    return includes


def passes(build: Path, file: str) -> bool:
    options = ["--quiet", f"-p={build}", f"--config-file={CONFIG}", "--extra-arg=-Wno-unknown-warning-option"]
    done = subprocess.run([TIDY, *options, file], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(re.sub(r"(?m)^.* generated\.\n", "", done.stdout), end="", flush=True)
    return done.returncode == 0


def leave(stamp: Path) -> None:
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()


def remove_unused(stamps: Path) -> None:
    with contextlib.suppress(OSError):
        for stamp in stamps.iterdir():
            if stamp.stat().st_mtime < time.time() - STAMP_SECONDS:
                stamp.unlink()


def main(build: Path, stamps: Path) -> int:
    start = time.time()
    database = build / "compile_commands.json"
    commands, includes = commands_by_file(database), includes_by_file(database)
    checker = [str(TIDY), str(CONFIG), os.path.realpath(__file__)]

    def stamp_of(file: str) -> Path:
        inputs = [*map(describe, checker), *commands[file], *sorted(map(describe, includes[file]))]
        return stamps / digest("\n".join(inputs).encode())

    def check(file: str) -> bool:
        passed = passes(build, file)
        # If a file was edited meanwhile, the verdict may not be about the text that the stamp is named after.
        if passed and includes[file] and all(os.stat(path).st_ctime < start for path in [*checker, *includes[file]]):
            leave(stamp_of(file))
        return passed

    unchecked = []
    for file in commands:
        if (stamp := stamp_of(file)).exists():
            leave(stamp)
        else:
            unchecked.append(file)
    remove_unused(stamps)
    print(f"clang-tidy checks {len(unchecked)} of {len(commands)} files. The others have passed before.", flush=True)
    with ThreadPoolExecutor(CORES) as pool:
        verdicts = list(pool.map(check, unchecked))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
