"""Runs the examples of README.md and docs/, and compares those pages with `--help`."""

import json
import os
import re
import shutil
import struct
import sys
import tomllib
import zipfile

import h5py
import harness
import numpy as np
import pytest
from harness import BUILD, EXECUTABLE, MPIRUN, ROOT, RunFolder, make_rows, run, shell, train, write_h5
from images import write_images
from manual import PAGES, all_commands, blocks, options_of, prose, subcommands_of
from table_cases import make_columns, write_csv

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
ONNX_PAGE = ROOT / "docs/onnx.md"
# These lines are not run, but their options are checked. Other tests run them where that is possible.
NOT_RUN = {
    "needs a remote store": r"\b(s3|s?webhdfs)://",
    "needs Slurm": r"^(\w+=\S+ )*(sbatch|srun|scontrol|scancel)\b",
    "needs a GPU": r"\bnccl\b|build-cuda|gpu_test\.sh|codistill-bundle",
    "builds or installs": r"^(\w+=\S+ )*(cmake|spack|sudo|source|git|jobs/(quickstart|test|bundle)\.sh|\.ci/)",
    "is a benchmark": r"tests/bench/|jobs/\w+\.py|jobs/benchmarks\.sh",
    "has a placeholder": r"/path/to",
}
# What passes its arguments on to a command.
SCRIPTS = {r"jobs/train_\w+\.sbatch|jobs/quickstart\.sh": "train", r"jobs/check\w*\.sbatch": "check"}


def write_data_sets(folder):
    for name, rows, seed in [("train", 200, 0), ("test", 60, 1), ("new", 20, 2)]:
        x, y = make_rows(rows=rows, seed=seed)
        labels = {} if name == "new" else {"y": y}
        write_h5(folder / f"{name}.h5", x=x, **labels)
        np.savez(folder / f"{name}.npz", x=x, **labels)
        table = np.vstack([[f"f{i}" for i in range(12)], x.astype(str)])
        if labels:
            table = np.column_stack([table, ["label", *np.array(["ant", "bee", "cat", "dog"])[y]]])
        np.savetxt(folder / f"{name}.csv", table, fmt="%s", delimiter=",")
    with zipfile.ZipFile(folder / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ["train.csv", "test.csv"]:
            archive.write(folder / name, name)
    x, y = make_rows()
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    (folder / "shards").mkdir()
    for shard in range(3):
        write_h5(folder / "shards" / f"train-{shard}.h5", x=x[shard::3], y=y[shard::3])
    write_images(folder / "images.h5", rows=6)
    houses = make_columns()
    write_csv(folder / "houses.csv", houses | {"id": np.arange(60), "price": houses["age"] * 1e4, "area": x[:60, 0]})
    tags = ["[" + " ".join(np.array(["fog", "rain", "sun"])[row > 0]) + "]" for row in x[:60, :3]]
    write_csv(folder / "tags.csv", {"a": x[:60, 0], "b": x[:60, 1], "c": x[:60, 2], "labels": np.array(tags)})
    classes = np.random.default_rng(0).integers(3, size=(64, 4, 4)).repeat(8, 1).repeat(8, 2)
    write_h5(folder / "masks.h5", x=np.random.default_rng(1).normal(classes, 0.4).astype("f4"), y=classes)
    for name in ["train", "test"]:
        shutil.copy(folder / "new.csv", folder / f"{name}.txt")
    (folder / "small-mnist").mkdir()
    for name in ["train", "t10k"]:
        pixels = np.clip(128 + 40 * np.tile(x, 2), 0, 255).astype("u1").tobytes()
        (folder / f"small-mnist/{name}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 200, 4, 6) + pixels)
        (folder / f"small-mnist/{name}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 200) + bytes(list(y)))


@pytest.fixture(scope="module")
def starting_folder(tmp_path_factory):
    """The files that an example may take for granted."""
    folder = tmp_path_factory.mktemp("manual")
    write_data_sets(folder)
    (folder / "build").symlink_to(BUILD)
    (folder / "jobs").mkdir()
    for config in (ROOT / "jobs").glob("*.toml"):
        (folder / "jobs" / config.name).write_text(config.read_text().replace(FASHION_MNIST, "small-mnist"))
    train("runs/first", "--data train.h5 --test-data test.h5 --distill weights", 2, cwd=folder)
    train("runs/second", "--data train.h5 --test-data test.h5", cwd=folder)
    run("export --checkpoint runs/second --output model.onnx", cwd=folder)
    return folder


def lines_of(block):
    return block.replace("\\\n", " ").splitlines()


def scripts_of(page):
    """Its examples as shell scripts, less what cannot run here."""
    for language, block in blocks(page):
        if language == "python" and not re.search(r"\b(torch|transformers)\b", block):
            yield f"{sys.executable} - <<'END'\n{block}END"
        if language == "sh":
            lines = [line for line in lines_of(block) if not re.search("|".join(NOT_RUN.values()), line.strip())]
            if lines:
                yield "\n".join(lines).replace(FASHION_MNIST, "small-mnist")


def run_as_user(script, folder):
    path = [BUILD / "bin", os.path.dirname(shutil.which(MPIRUN)), os.environ["PATH"]]
    shell(script, cwd=folder, env={"PATH": os.pathsep.join(map(str, path))})


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(scripts_of(page)) and page != ONNX_PAGE], ids=lambda page: page.name
)
def test_the_examples_run(page, starting_folder, tmp_path):
    folder = shutil.copytree(starting_folder, tmp_path / "page", symlinks=True)
    for script in scripts_of(page):
        run_as_user(script, folder)


AFTER_THE_ONNX_PAGE = """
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


def test_the_four_examples_of_the_readme_are_among_those_that_run():
    scripts = "\n".join(scripts_of(ROOT / "README.md"))
    for option in ["--model cnn", "--sync diloco", "--teacher runs/images", "--model model.onnx"]:
        assert option in scripts


def quick_start(arguments, folder):
    path = os.pathsep.join([os.path.dirname(shutil.which(MPIRUN)), os.environ["PATH"]])
    return shell(f"{ROOT}/jobs/quickstart.sh {arguments}", folder, {"CODISTILL": str(EXECUTABLE), "PATH": path})


def accuracies_in(table):
    return {name: float(value) for name, value in re.findall(r"^([a-z][\w ]*?) +([\d.]+)%   \w", table, re.MULTILINE)}


@pytest.mark.skipif(not harness.FASHION_MNIST.exists(), reason="needs Fashion-MNIST")
def test_teams_pay_in_a_shortened_quick_start(tmp_path):
    found = accuracies_in(quick_start(f"--epochs 3 --out {tmp_path}/run", tmp_path).stdout)
    assert list(found) == list(accuracies_in((ROOT / "README.md").read_text()))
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


def test_every_command_and_option_is_in_the_manual():
    texts = [page.read_text() for page in PAGES]
    assert {"train", "check", "ckpt prune"} < set(all_commands()) and "--lr" in options_of("train")
    absent = []
    for command in all_commands():
        pages = "".join(text for text in texts if re.search(rf"(codistill |`){command}", text))
        shown = set(re.findall(r"--[\w-]+", pages))
        absent += [f"codistill {command} {option}" for option in sorted(options_of(command) - shown - {"--help"})]
        if not pages:
            absent.append(f"codistill {command}")
    assert absent == []


def test_the_operator_and_the_model_that_are_shown_are_those_that_are_tested():
    shown = [block for _, block in blocks(ROOT / "docs/architecture.md") if "\nValue " in f"\n{block}"]
    tested = (ROOT / "tests/nn/manual_examples_test.cpp").read_text()
    assert [block in tested for block in shown] == [True, True]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    dead = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            dead.append(link)
    assert dead == []
