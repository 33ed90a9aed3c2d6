"""Runs the examples of README.md and docs/, and compares those pages with `--help`."""

import itertools
import json
import os
import re
import shutil
import sys
import tomllib

import h5py
import harness
import manual_files
import numpy as np
import pytest
from harness import BUILD, EXECUTABLE, MPIRUN, ROOT, RunFolder, run, shell
from manual import PAGES, all_commands, blocks, options_of, prose, subcommands_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
DECIMAL, BETWEEN = re.compile(r"(\d+\.\d+)"), "NEXT_EXAMPLE"
ONNX_PAGE = ROOT / "docs/onnx.md"
# These lines are not run, but their options are checked. Other tests run them where that is possible.
NOT_RUN = {
    "needs a remote store": r"\b(s3|s?webhdfs)://",
    "needs Slurm": r"^(\w+=\S+ )*(sbatch|srun|scontrol|scancel)\b",
    "needs a GPU": r"\bnccl\b|build-cuda|gpu_test\.sh|codistill-bundle",
    "builds or installs": r"^(\w+=\S+ )*(cmake|spack|sudo|source|git|jobs/(quickstart|test|bundle)\.sh|\.ci/)",
    "is a benchmark": r"tests/bench/|jobs/\w+\.py|jobs/benchmarks\.sh",
    "downloads a model": r"^hf download",
    "has a placeholder": r"/path/to",
}
# What passes its arguments on to a command.
SCRIPTS = {r"jobs/train_\w+\.sbatch|jobs/quickstart\.sh": "train", r"jobs/check\w*\.sbatch": "check"}


@pytest.fixture(scope="module")
def starting_folder(tmp_path_factory):
    manual_files.write_all(folder := tmp_path_factory.mktemp("manual"))
    return folder


def lines_of(block):
    return block.replace("\\\n", " ").splitlines()


def examples_of(page):
    """Each as a shell script, less what cannot run here, and the output that the page shows after it."""
    for (language, block), (following, shown) in itertools.pairwise([*blocks(page), ("", "")]):
        lines = [line for line in lines_of(block) if not re.search("|".join(NOT_RUN.values()), line.strip())]
        if language == "python":
            yield f"{sys.executable} - <<'END'\n{block}END", ""
        elif language == "sh" and lines:
            yield "\n".join(lines), shown if following == "text" else ""


def run_as_user(script, folder):
    path = [BUILD / "bin", os.path.dirname(shutil.which(MPIRUN)), os.environ["PATH"]]
    return shell(script, cwd=folder, env={"PATH": os.pathsep.join(map(str, path))})


def is_shown(line, output):
    """Another CPU rounds differently, so decimals may differ a little."""
    pattern = DECIMAL.pattern.join(r"\s+".join(map(re.escape, part.split(" "))) for part in DECIMAL.split(line)[::2])
    expected = pytest.approx([float(number) for number in DECIMAL.findall(line)], rel=0.03)
    return any([float(number) for number in found.groups()] == expected for found in re.finditer(pattern, output))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(examples_of(page)) and page != ONNX_PAGE], ids=lambda page: page.name
)
def test_the_examples_run_learn_and_print_what_is_shown(page, starting_folder, tmp_path):
    folder = shutil.copytree(starting_folder, tmp_path / "page", symlinks=True)
    scripts, shown = zip(*examples_of(page), strict=True)
    outputs = run_as_user(f"\necho {BETWEEN}\n".join(["exec 2>&1", *scripts]), folder).stdout.split(BETWEEN)[1:]
    for lines, output in zip(shown, outputs, strict=True):
        assert [line for line in lines.splitlines() if not is_shown(" ".join(line.split()), output)] == [], output
    for name in re.findall(r"--output (\S+)", "\n".join(scripts)):
        assert (folder / name).stat().st_size > 0
    for summary in folder.glob("*/*/summary.json"):
        assert json.loads(summary.read_text()).get("beats_constant", True), summary
    if "--site" in "".join(scripts):
        north, south = (RunFolder(next(folder.glob(f"runs/{site}*"))) for site in ["north", "south"])
        assert north.hashes == south.hashes
    if "--chat" in "".join(scripts):
        assert "A man of Uz." in outputs[-1]


AFTER_THE_ONNX_PAGE = """
import h5py, numpy as np
unet.load_state_dict(load_file("unet.safetensors"))
with torch.no_grad():
    images, labels = (torch.tensor(h5py.File("masks.h5")[name][:]) for name in "xy")
    logits = unet.eval()(images[:, None])
    own = model(torch.tensor(h5py.File("test.h5")["x"][:]).float()).softmax(1)
    accuracy = (logits.argmax(1) == labels).float().mean()
    np.savez("found.npz", own=own, dice=Dice()(logits, labels).mean(), accuracy=accuracy)
torch.onnx.export(nn.CrossEntropyLoss(), (logits[:2], labels[:2]), "mean.onnx")
"""


def test_the_page_on_onnx_runs_in_pytorch_and_gets_its_weights_back(starting_folder, tmp_path):
    python = BUILD / "tools/torch/bin/python"
    if not python.exists():
        harness.missing("PyTorch")
    folder = shutil.copytree(starting_folder, tmp_path / "page", symlinks=True)
    steps = [
        block if language == "python" else f"subprocess.run(['bash', '-ec', {block!r}], check=True)"
        for language, block in blocks(ONNX_PAGE)
    ]
    assert [len(step.splitlines()) < 25 for step in steps if "class UNet" in step] == [True]
    (folder / "page.py").write_text("\n".join(["import subprocess", *steps, AFTER_THE_ONNX_PAGE]))
    run_as_user(f"{python} page.py && codistill predict --checkpoint runs/own --data test.h5 --output own.h5", folder)
    found = np.load(folder / "found.npz")
    with h5py.File(folder / "own.h5") as file:
        np.testing.assert_allclose(file["probability"], found["own"], atol=1e-5)
    ours = json.loads(run("eval --checkpoint runs/unet --data masks.h5 --json", cwd=folder).stdout)
    assert ours["loss"] == pytest.approx(found["dice"], abs=1e-5) and found["accuracy"] > 0.95
    refused = run("train --model unet.onnx --loss mean.onnx --data masks.h5 --out mean", expect=2, cwd=folder)
    assert 'reduction="none"' in refused.error


def quick_start(arguments, folder):
    path = os.pathsep.join([os.path.dirname(shutil.which(MPIRUN)), os.environ["PATH"]])
    return shell(f"{ROOT}/jobs/quickstart.sh {arguments}", folder, {"CODISTILL": str(EXECUTABLE), "PATH": path})


def accuracies_in(table):
    return {name: float(value) for name, value in re.findall(r"^([a-z][\w ]*?) +([\d.]+)%   \w", table, re.MULTILINE)}


@pytest.mark.skipif(not harness.FASHION_MNIST.exists(), reason="needs Fashion-MNIST")
def test_teams_pay_in_a_shortened_quick_start(tmp_path):
    found = accuracies_in(quick_start(f"--epochs 3 --out {tmp_path}/run", tmp_path).stdout)
    assert list(found) == list(accuracies_in((ROOT / "docs/install.md").read_text()))
    assert (found["site 0 alone"] + found["site 1 alone"]) / 2 + 0.5 < found["two sites"] < found["synchronous"]

    runs = [RunFolder(tmp_path / name) for name in ["run", "run/baselines/site-0", "run/baselines/synchronous"]]
    assert {folder.summary["steps"] for folder in runs} == {3 * 235}
    labels = np.fromfile(tmp_path / "run-data/site-0/train-labels-idx1-ubyte", "u1", offset=8)
    assert list(np.bincount(labels)) == [5880] * 5 + [120] * 5


def mistakes_in(line):
    for script, command in SCRIPTS.items():
        line = re.sub(script, f"codistill {command}", line)
    for call in re.findall(r"(?:^|[\s/])codistill +([^#|&;>]*)", line):
        command, words = "", call.split()
        while words and subcommands_of(command) and re.fullmatch("[a-z]+", words[0]):
            if words[0] not in subcommands_of(command):
                yield f"codistill {command} {words[0]}"
                return
            command = f"{command} {words.pop(0)}".strip()
        for option in set(re.findall(r"(?<!\S)--[\w-]+", call)) - options_of(command):
            yield f"codistill {command} {option}"


@each_page
def test_every_command_and_option_that_is_shown_exists(page):
    lines = re.findall(r"`((?:mpirun [^`]*|srun [^`]*)?codistill [^`]*)`", prose(page).replace("\n", " "))
    lines = [line for line in lines if " --" in line or len(line.split()) <= 3]  # The rest are messages.
    for language, block in blocks(page):
        if language == "sh":
            lines += [line for line in lines_of(block) if not line.startswith("spack ")]
        if language == "toml":
            lines += [f"codistill train --{key}" for key in tomllib.loads(block)]
    assert [mistake for line in lines for mistake in mistakes_in(line)] == []


def test_the_page_of_options_is_current():
    written = shell(f"{sys.executable} {ROOT}/jobs/write_options.py {EXECUTABLE}").stdout
    assert written == (ROOT / "docs/options.md").read_text(), "run jobs/write_options.py"
    sections = dict(re.findall(r"^## `codistill ([^`]*)`(.*?)(?=^## |\Z)", written, re.MULTILINE | re.DOTALL))
    for command in (command for command in all_commands() if not subcommands_of(command)):
        assert options_of(command) - {"--help", "--json"} <= set(re.findall(r"`(--[\w-]+)", sections[command]))


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 22_000


def test_the_operator_and_the_model_that_are_shown_are_those_that_are_tested():
    shown = [block for _, block in blocks(ROOT / "docs/architecture.md") if "\nValue " in f"\n{block}"]
    tested = (ROOT / "tests/nn/manual_examples_test.cpp").read_text()
    assert [block in tested for block in shown] == [True, True]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    dead = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            dead.append(link)
    assert dead == []
