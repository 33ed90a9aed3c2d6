"""Losses, masks and inputs. tests/bench/make_loss_reference.py exports each case, and trains it in PyTorch."""

from dataclasses import dataclass

import numpy as np
from harness import SAMPLES, write_h5

FOLDER = SAMPLES / "losses"
ROWS, BATCH, STEPS = 20, 9, 7
# These are all of one rank's rows in a team of three and in a team of two, and all of the last batch.
WITHOUT_LABELS = [3, 4, 5, 9, 10, 11, 12, 13, 18, 19]
CLASS_WEIGHTS = [0.5, 3, 1]
GRID = (6, 8)


@dataclass
class Case:
    model: str  # It and an own loss are in tests/bench/loss_models.py.
    labels: str
    loss: str
    gaps: bool = False
    options: str = ""

    def has(self, option):
        return option in self.options.split()

    def value(self, option, otherwise):
        words = self.options.split()
        return type(otherwise)(words[words.index(option) + 1]) if option in words else otherwise

    @property
    def has_own_loss(self):
        return self.loss not in ["cross_entropy", "bce", "mse", "l1", "huber"]


WEIGHTED = f"--sample-weights w --class-weights {','.join(map(str, CLASS_WEIGHTS))}"
TEACHER = f"--teacher {FOLDER}/{{}}-teacher.onnx --distill-weight 0.7 --distill-burn-in 0"
CASES = {
    "l1": Case("table", "quantities", "l1"),
    "huber": Case("table", "quantities", "huber", options="--sample-weights w"),
    "mse with gaps": Case("table", "quantities", "mse", True),
    "l1 with gaps and a teacher": Case("table", "quantities", "l1", True, TEACHER.format("table")),
    "huber on a field with gaps": Case("field", "field", "huber", True, "--sample-weights w"),
    "one logit": Case("table-1", "two classes", "bce", options="--sample-weights w"),
    "one logit for each pixel": Case("field-1", "mask", "bce", True),
    "multi-label": Case("table", "bits", "bce"),
    "multi-label with gaps": Case("table", "bits", "bce", True, f"{WEIGHTED} --label-smoothing 0.1"),
    "multi-label with a teacher": Case("table", "bits", "bce", True, f"{TEACHER.format('table')} --temperature 2"),
    "multi-label with kl": Case("table", "bits", "bce", options=f"{TEACHER.format('table')} --distill-loss kl"),
    "overlapping masks": Case("field", "masks", "bce", True, WEIGHTED),
    "ignored rows": Case("table", "classes", "cross_entropy", True, WEIGHTED),
    "void pixels": Case("field", "pixels", "cross_entropy", True, "--ignore-index 255"),
    "void pixels with a teacher": Case("field", "pixels", "cross_entropy", True, TEACHER.format("field")),
    "one-hot masks": Case("field", "one-hot", "cross_entropy"),
    "dice": Case("field", "pixels", "dice"),
    "dice of the older exporter": Case("field", "pixels", "dice-legacy", options="--sample-weights w"),
    "dice with a teacher": Case("field", "pixels", "scattered_dice", options=TEACHER.format("field")),
    "dice with void pixels": Case("field", "pixels", "masked_dice", True),
    "dice of one-hot masks": Case("field", "one-hot", "soft_dice"),
    "dice behind a sigmoid": Case("field-sigmoid", "mask", "binary_dice"),
    "focal": Case("field", "pixels", "focal", True),
    "margin": Case("table", "classes", "margin", True),
    "own bce": Case("table", "bits", "sharp_bce", options="--task multi-label"),
    "own bce of the older exporter": Case("table", "bits", "sharp_bce-legacy", options="--task multi-label"),
    "physics": Case("field", "field", "physics", options="--normalize-targets standard"),
    "physics with gaps": Case("field", "field", "masked_l1", True),
    "head rate": Case("table", "classes", "cross_entropy", options="--head-lr 0.05"),
    "image and table": Case("image_and_table", "classes", "cross_entropy"),
    "bert": Case("bert", "classes", "cross_entropy", options="--optimizer sgd --lr 0.3"),
    "bert of the older exporter": Case(
        "bert-legacy",
        "classes",
        "cross_entropy",
        options="--optimizer sgd --lr 0.3 --features input_ids,attention_mask",
    ),
    "fourier operator": Case("fourier_2d", "field", "mse", options="--optimizer sgd --lr 0.1"),
    "fourier operator on signals": Case("fourier_1d", "quantities", "mse", options="--optimizer sgd --lr 0.1"),
}


def inputs_of(model):
    """By name, in the order of the model's inputs."""
    draws = np.random.RandomState(0)
    if model.startswith("bert"):
        mask = np.arange(7) < draws.randint(2, 8, (ROWS, 1))
        return {"input_ids": draws.randint(1, 30, (ROWS, 7)) * mask, "attention_mask": mask.astype("i8")}
    if model == "image_and_table":
        return {
            "image": draws.randint(256, size=(ROWS, 2, *GRID)).astype("u1"),
            "region": draws.randint(4, size=ROWS),
            "numbers": draws.normal(size=(ROWS, 5)).astype("f4"),
        }
    shape = {"table": (5,), "fourier_1d": (2, 15)}.get(model.split("-")[0], (2, *GRID))
    return {"x": draws.normal(size=(ROWS, *shape)).astype("f4")}


def labels_of(case):
    draws = np.random.RandomState(1)
    pixels = draws.randint(3, size=(ROWS, *GRID))
    y = {
        "quantities": 2 * draws.normal(size=(ROWS, 3)).astype("f4"),
        "field": 5 + 2 * draws.normal(size=(ROWS, 3, *GRID)).astype("f4"),
        "classes": draws.permutation(ROWS) % 3,
        "two classes": draws.permutation(ROWS) % 2,
        "bits": draws.randint(2, size=(ROWS, 3)).astype("f4"),
        "masks": draws.randint(2, size=(ROWS, 3, *GRID)),
        "mask": pixels % 2,
        "pixels": pixels,
        "one-hot": np.moveaxis(np.eye(3, dtype="u1")[pixels], -1, 1),
    }[case.labels]
    if case.gaps:
        gap = np.nan if y.dtype.kind == "f" else case.value("--ignore-index", -100)
        y[(draws.uniform(size=y.shape) < 0.3) & (y.ndim > 1)] = y[WITHOUT_LABELS] = gap
    return y


def weights_of_rows():
    return np.random.RandomState(2).uniform(0.2, 3, ROWS).astype("f4")


def write_data(case, folder):
    weights = {"w": weights_of_rows()} if case.has("--sample-weights") else {}
    return write_h5(folder / "data.h5", **inputs_of(case.model), y=labels_of(case), **weights)


def arguments_of(case):
    loss = FOLDER / f"{case.loss}.onnx" if case.has_own_loss else case.loss
    gaps = "--missing-targets skip" * (case.gaps and labels_of(case).dtype.kind == "f")
    rate = "" if case.has("--lr") else "--lr 0.01"
    files = f"--model {FOLDER / case.model}.onnx --loss {loss} --data data.h5 --test-data data.h5"
    return f"{files} --no-shuffle --batch-size {BATCH} --steps {STEPS} --log-every 1 {rate} {gaps} {case.options}"
