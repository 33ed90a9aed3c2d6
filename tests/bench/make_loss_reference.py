#!/usr/bin/env python3
"""Rewrites tests/samples/losses: it exports each case's model and loss with PyTorch, and trains them there."""

import sys
import warnings
from pathlib import Path

import loss_models
import numpy as np
import torch
import torch.nn.functional as F
from make_onnx_reference import drop_stack_traces, weights_of

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))
import loss_cases as cases
from model_cases import spaced_values


class OwnLoss(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.function = getattr(loss_models, name.removesuffix("-legacy"))

    def forward(self, outputs, targets):
        return self.function(outputs, targets)


def make_model(name, seed=0):
    torch.manual_seed(seed)
    return loss_models.MODELS[name.removesuffix("-legacy")]()


def export(module, example, name):
    path = cases.FOLDER / f"{name}.onnx"
    older = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    newer = {"optimize": False, "verbose": False, "external_data": False}
    torch.onnx.export(module.train(), tuple(x[:2] for x in example), path, **older if "legacy" in name else newer)
    drop_stack_traces(path)


def inputs_of(case):
    return [torch.tensor(x / np.float32(255) if x.dtype == "u1" else x) for x in cases.inputs_of(case.model).values()]


def targets_of(case):
    y = torch.tensor(cases.labels_of(case))
    if case.labels in ["mask", "two classes"]:
        return y[:, None].float()
    return y.float() if case.labels in ["masks", "one-hot"] else y


def counts_of(case, y):
    return ~y.isnan() & (y != case.value("--ignore-index", -100))


def outputs_of(case, model, inputs):
    outputs = model(*inputs)
    if case.has("--normalize-targets"):
        y = targets_of(case).double()
        return (
            outputs * y.std((0, 2, 3), correction=0)[:, None, None].float() + y.mean((0, 2, 3))[:, None, None].float()
        )
    return getattr(outputs, "logits", outputs)


def weighted_mean(losses, weights, divisors=1):
    weights = weights.expand_as(losses)
    return (losses[weights > 0] * weights[weights > 0]).sum() / (weights * divisors).sum()


def task_loss(case, outputs, y, sample_weights, trains):
    counts = counts_of(case, y)
    if case.has_own_loss:
        has_labels = counts.reshape(len(y), -1).any(1)
        losses = OwnLoss(case.loss)(outputs[has_labels], y[has_labels])
        return weighted_mean(losses.reshape(len(losses), -1).mean(1), sample_weights[has_labels])
    of_classes = torch.tensor(cases.CLASS_WEIGHTS) if trains and case.has("--class-weights") else torch.ones(3)
    if case.labels == "one-hot":
        y, counts = y.argmax(1), counts[:, 0]
    weights = counts * sample_weights.reshape(-1, *[1] * (y.ndim - 1))
    y = y.where(counts, 0)
    if case.loss == "cross_entropy":
        return weighted_mean(F.cross_entropy(outputs, y, of_classes, reduction="none"), weights, of_classes[y])
    if case.loss != "bce":
        return weighted_mean(getattr(F, f"{case.loss}_loss")(outputs, y, reduction="none"), weights)
    smoothing = case.value("--label-smoothing", 0.0) * trains
    of_ones = of_classes[: y.shape[1]].reshape(-1, *[1] * (y.ndim - 2))
    y = y * (1 - smoothing) + smoothing / 2
    return weighted_mean(F.binary_cross_entropy_with_logits(outputs, y, pos_weight=of_ones, reduction="none"), weights)


def distillation_loss(case, outputs, taught, y):
    t = case.value("--temperature", 1.0)
    if case.labels == "quantities":
        losses = (outputs - taught) ** 2
    elif case.labels == "pixels":
        losses = F.cross_entropy(outputs / t, (taught / t).softmax(1), reduction="none")
    elif case.has("kl"):
        student, teacher = (torch.distributions.Bernoulli(logits=z / t) for z in (outputs, taught))
        losses = torch.distributions.kl_divergence(student, teacher)
    else:
        losses = F.binary_cross_entropy_with_logits(outputs / t, (taught / t).sigmoid(), reduction="none")
    return t * t * weighted_mean(losses, counts_of(case, y).float())


def train(case):
    """The weights, each step's loss, and the loss on all rows afterwards."""
    model, inputs, y = make_model(case.model), inputs_of(case), targets_of(case)
    weights = torch.tensor(cases.weights_of_rows()) if case.has("--sample-weights") else torch.ones(cases.ROWS)
    groups = [{"params": list(model.parameters())}]
    if case.has("--head-lr"):
        groups = [
            {"params": model[0].parameters()},
            {"params": model[2].parameters(), "lr": case.value("--head-lr", 0.0)},
        ]
    optimizer = (torch.optim.SGD if case.has("sgd") else torch.optim.Adam)(groups, case.value("--lr", 0.01))
    batches, losses = torch.arange(cases.ROWS).split(cases.BATCH), []
    for step in range(cases.STEPS):
        rows = batches[step % len(batches)]
        if not counts_of(case, y[rows]).any():
            losses.append(np.nan)
            continue
        optimizer.zero_grad()
        outputs = outputs_of(case, model, [x[rows] for x in inputs])
        loss = task_loss(case, outputs, y[rows], weights[rows], True)
        losses.append(loss.item())
        if case.has("--teacher"):
            taught = make_model(case.model, 1)(inputs[0][rows]).detach()
            loss = loss + case.value("--distill-weight", 1.0) * distillation_loss(case, outputs, taught, y[rows])
        loss.backward()
        optimizer.step()
    losses.append(task_loss(case, outputs_of(case, model, inputs), y, torch.ones(cases.ROWS), False).item())
    return spaced_values(weights_of(model)), np.array(losses)


def main():
    warnings.simplefilter("ignore")
    cases.FOLDER.mkdir(exist_ok=True)
    values, exports = {}, {}
    for name, case in cases.CASES.items():
        model, inputs = make_model(case.model), inputs_of(case)
        exports[case.model] = model, inputs
        if case.has("--teacher"):
            exports[f"{case.model}-teacher"] = make_model(case.model, 1), inputs
        if case.has_own_loss:
            exports[case.loss] = OwnLoss(case.loss), [model(*inputs).detach(), targets_of(case)]
        values[f"{name} weights"], values[f"{name} losses"] = train(case)
        assert np.median(np.abs(values[f"{name} weights"] - spaced_values(weights_of(model)))) > 5e-4, name
    for name, (module, example) in exports.items():
        export(module, example, name)
    np.savez_compressed(cases.FOLDER / "expected.npz", **values)


if __name__ == "__main__":
    main()
