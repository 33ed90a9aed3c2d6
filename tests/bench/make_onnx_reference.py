#!/usr/bin/env python3
"""Rewrites tests/samples/onnx: it exports each case with PyTorch, and trains it there."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import torch
import torch.nn.functional as F

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
import onnx_cases as cases
from model_cases import spaced_values


def make_model(case):
    torch.manual_seed(0)
    model = getattr(onnx_models, case.model)()
    with torch.no_grad():
        model.eval()(torch.tensor(cases.rows_of(case)[0]))  # It gives lazy layers their shapes.
    return model


def export(model, case, path):
    example = torch.tensor(cases.rows_of(case)[0][: case.batch or 2])
    onnx_models.export(model, example, path, case.exporter, case.opset, not case.batch)
    # The older exporter runs the model. The file has the moved running statistics, but not the count.
    for name, buffer in model.named_buffers():
        if name.endswith("num_batches_tracked"):
            buffer.zero_()


def drop_stack_traces(path):
    """They hold the paths of the machine, and most of the file's bytes."""
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        del node.metadata_props[:]
        node.ClearField("doc_string")
    del model.graph.value_info[:]
    onnx.save(model, path)
    data = Path(f"{path}.data")
    if data.exists() and data.stat().st_size == 0:
        data.unlink()


def loss_of(outputs, y, case):
    if not case.classes:
        return F.mse_loss(outputs, y)
    return F.cross_entropy(outputs.movedim(-1, 1) if case.model == "Tagger" else outputs, y)


def train(model, case, autocast=False):
    """Returns the loss on all rows afterwards, and what `predict` should write for them."""
    x, y = map(torch.tensor, cases.rows_of(case))
    if x.is_floating_point():
        x = x.to(next(model.parameters()).dtype)
    optimizer = torch.optim.SGD(model.train().parameters(), case.lr, cases.MOMENTUM)
    batches = torch.arange(cases.ROWS).split(cases.BATCH)
    for step in range(case.steps):
        rows = batches[step % len(batches)]
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = loss_of(model(x[rows]), y[rows], case)
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        outputs = model.eval()(x)
    predictions = outputs.softmax(-1 if case.model == "Tagger" else 1) if case.classes else outputs
    return loss_of(outputs, y, case).item(), predictions.numpy()


def weights_of(model):
    return {key: tensor.numpy().copy() for key, tensor in model.state_dict().items()}


def write_other_files():
    """Files whose training is not compared. Most must bring a warning or an error."""
    x = torch.zeros(2, 1, 6, 6, 10)
    volume = make_model(cases.CASES["volume"])
    files = {
        "folded": (volume, x, {}),
        "folded-legacy": (volume, x, {"dynamo": False}),
        "masked": (onnx_models.Masked(), torch.zeros(2, 4, 3, 3), {"optimize": False}),
        "softmax": (torch.nn.Sequential(torch.nn.Linear(12, 4), torch.nn.Softmax(1)), torch.zeros(2, 12), {}),
        "one-logit": (torch.nn.Linear(12, 1), torch.zeros(2, 12), {}),
        "recurrent": (onnx_models.Recurrent(), torch.zeros(2, 6, 5), {"dynamo": False}),
        "centred": (onnx_models.Centred(), torch.zeros(2, 6, 5), {"dynamo": False}),
    }
    for name, (model, example, options) in files.items():
        torch.onnx.export(model, (example,), cases.FOLDER / f"{name}.onnx", verbose=False, **options)
        drop_stack_traces(cases.FOLDER / f"{name}.onnx")


def main():
    warnings.simplefilter("ignore")
    cases.FOLDER.mkdir(exist_ok=True)
    index, values = {}, {}
    for name, case in cases.CASES.items():
        model = make_model(case)
        export(model, case, cases.FOLDER / f"{name}.onnx")
        drop_stack_traces(cases.FOLDER / f"{name}.onnx")
        start = spaced_values(weights_of(model))
        loss, predictions = train(model, case)
        values[name], values[f"{name} predictions"] = spaced_values(weights_of(model)), predictions[:2]
        shapes = {key: tensor.shape for key, tensor in weights_of(model).items()}
        index[name] = {"test_loss": loss, "moved": float(np.median(np.abs(values[name] - start))), "shapes": shapes}
    lines = [f"{json.dumps(name)}: {json.dumps(case, separators=(',', ':'))}" for name, case in index.items()]
    (cases.FOLDER / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    np.savez_compressed(cases.FOLDER / "expected.npz", **values)
    write_other_files()


if __name__ == "__main__":
    main()
