"""Models exported by PyTorch. tests/bench/make_onnx_reference.py exports them, and trains them there."""

from dataclasses import dataclass

import numpy as np
from harness import SAMPLES, write_h5

FOLDER = SAMPLES / "onnx"
MOMENTUM = 0.9
# 20 rows in batches of 9 leave a last batch of two: fewer rows than ranks.
ROWS, BATCH = 20, 9


@dataclass
class Case:
    model: str  # Its function in tests/bench/onnx_models.py.
    sample: tuple
    labels: tuple  # A sample's.
    classes: int  # 0 for a regression.
    exporter: str = "dynamo"
    batch: int = 0  # What is baked in. With 0 it is free.
    opset: int | None = None
    lr: float = 0.02
    steps: int = 6
    freeze: str = ""


CASES = {
    # At this rate no ReLU's input comes within 1e-5 of 0, where rounding could switch its gradient on or off.
    "resnet": Case("small_resnet", (3, 64, 48), (), 4, batch=5, lr=0.0135),
    "mobilenet": Case("small_mobilenet", (3, 16, 12), (), 4, "legacy", lr=0.1),
    "unet": Case("UNet", (2, 8, 12), (8, 12), 3),
    "unet-13": Case("UNet", (2, 8, 12), (8, 12), 3, "legacy", batch=1, opset=13),
    "volume": Case("volume_regressor", (1, 6, 6, 10), (3,), 0, batch=1, opset=18),
    "encoder": Case("Encoder", (6, 5), (), 4, batch=3),
    "encoder-14": Case("Encoder", (6, 5), (), 4, "legacy", opset=14, freeze="positions"),
    "encoder-23": Case("Encoder", (6, 5), (), 4, opset=23),
    "query": Case("QueryPooling", (6, 5), (), 4, batch=3, lr=0.1),
    "tokens": Case("TokenEncoder", (6,), (), 4),
    "field": Case("FieldRegressor", (2, 8, 8), (2, 6, 6), 0),
    "field-legacy": Case("FieldRegressor", (2, 8, 8), (2, 6, 6), 0, "legacy", batch=4),
    "fine-tuned": Case("FineTuned", (7, 6, 2), (), 4, batch=3, freeze="*.running_mean"),
    "tagger": Case("Tagger", (7, 4), (7,), 3, "legacy", lr=0.1),
}


def arguments_of(name, case=None):
    """With a `case`, the model is not one of the samples, but lies in the working folder."""
    model = f"{FOLDER / name}.onnx" if case is None else f"{name}.onnx"
    case = case or CASES[name]
    frozen = f" --freeze {case.freeze}" if case.freeze else " --accept buffers" * (name == "field-legacy")
    optimizer = f"--optimizer sgd --lr {case.lr} --momentum {MOMENTUM} --batch-size {BATCH} --steps {case.steps}"
    return f"--model {model}{frozen} --data data.h5 --test-data data.h5 --no-shuffle {optimizer}"


def rows_of(case):
    draws = np.random.RandomState(0)
    x = draws.normal(size=(ROWS, *case.sample)).astype("f4")
    if case.model == "TokenEncoder":
        x = draws.randint(1, 11, x.shape) * (np.arange(6) < draws.randint(2, 7, (ROWS, 1)))
    shape = (ROWS, *case.labels)
    if not case.classes:
        return x, draws.normal(size=shape).astype("f4")
    return x, draws.permutation(np.prod(shape)).reshape(shape) % case.classes


def write_data(case, folder):
    x, y = rows_of(case)
    return write_h5(folder / "data.h5", x=x, y=y)
