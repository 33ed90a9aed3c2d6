#!/usr/bin/env python3
"""codistill's arithmetic in plain PyTorch: the numerical reference and the speed peer.

One process simulates every team. Under `torchrun --nproc-per-node N` it trains one team with DistributedDataParallel.
It reads the datasets `x` and `y`, or `tokens`, takes the options of `codistill train`, and prints a JSON summary.
"""

import argparse
import copy
import importlib
import json
import math
import os
import time
from collections.abc import Iterator
from typing import Any

import h5py
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_models
from torch import Tensor, nn
from torch_optimizers import Lamb, MuonAndAdamW, newton_schulz_in_float32

TEAM_SEED_STRIDE = 12345
NO_TARGET = -100


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", required=True)
    add("--test-data")
    add("--init-from")
    add("--save", help="HDF5 file for the final weights")
    add("--task", help="ignored: the labels' type decides")
    add("--normalize", default="auto", choices=["auto", "standard"])
    add("--layout")
    add("--input-shape")
    add("--model", default="mlp", help="mlp, cnn, resnet18, resnet50, gpt2, or the folder of a GPT-2")
    add("--hidden", default="256")
    add("--activation", default="relu", choices=torch_models.ACTIVATIONS)
    add("--channels", default="32,64")
    add("--kernel", type=int, default=3)
    add("--norm", default="batch", choices=["batch", "group", "none"])
    add("--stem", default="standard", choices=["standard", "small"])
    for name, default in {"layers": 4, "width": 128, "heads": 4, "context": 128, "vocabulary": 256}.items():
        add(f"--{name}", type=int, default=default)
    add("--max-context", type=int)
    add("--dropout", type=float, default=0.0, help="only for a GPT-2")
    add("--label-smoothing", type=float, default=0.0)
    add("--optimizer", default="adam", choices=["adam", "adamw", "sgd", "lamb", "muon"])
    add("--float32-muon", action="store_true", help="PyTorch's own Newton-Schulz steps are always in bfloat16")
    add("--lr", type=float, default=1e-3)
    add("--weight-decay", type=float, default=0.0)
    add("--momentum", type=float, default=0.0)
    add("--nesterov", action="store_true")
    add("--betas", type=lambda text: tuple(map(float, text.split(","))), default=(0.9, 0.999))
    add("--decay", default="all", choices=["all", "matrices"])
    add("--clip-norm", type=float)
    add("--accumulate", type=int, default=1)
    add("--schedule", default="constant", choices=["constant", "linear", "cosine", "wsd"])
    add("--warmup-steps", type=int, default=0)
    add("--batch-size", type=int, default=128)
    add("--epochs", type=int, default=5)
    add("--steps", type=int)
    add("--seed", type=int, default=42)
    add("--data-seed", type=int, default=12345)
    add("--no-shuffle", action="store_true")
    add("--distill", default="none", choices=["none", "weights", "logit"])
    add("--teams", type=int)
    add("--distill-weight", type=float, default=1.0)
    add("--distill-burn-in", type=int, default=0)
    add("--distill-every", type=int, default=50)
    add("--distill-overlap", action="store_true")
    add("--distill-loss", choices=["cross_entropy", "kl", "mse"])
    add("--temperature", type=float, default=1.0)
    add("--rendezvous", help="a file through which processes meet that were started with RANK and WORLD_SIZE")
    add("--precision", default="fp32", choices=["fp32", "bf16"], help="bf16 is torch.autocast")
    add("--warm-up", action="store_true", help="train for two steps before those that are timed")
    add("--compile", action="store_true", help="use torch.compile, whose own time does not count")
    add("--threads", type=int, default=1)
    add("--device", default="cpu")
    return parser


def make_optimizer(model: nn.Module, o: argparse.Namespace) -> torch.optim.Optimizer:
    common = {"lr": o.lr, "weight_decay": o.weight_decay}
    groups: list[dict[str, Any]] = [{"params": [w for w in model.parameters() if o.decay == "all" or w.dim() > 1]}]
    if o.decay == "matrices":
        groups.append({"params": [w for w in model.parameters() if w.dim() == 1], "weight_decay": 0})
    if o.optimizer == "muon":
        return MuonAndAdamW(model, groups, o)
    if o.optimizer == "lamb":
        return Lamb(groups, **common)
    if o.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=o.momentum, nesterov=o.nesterov, fused=True, **common)
    kind = torch.optim.Adam if o.optimizer == "adam" else torch.optim.AdamW
    return kind(groups, betas=o.betas, fused=True, **common)


def learning_rate(step: int, total: int, o: argparse.Namespace) -> float:
    if step < o.warmup_steps:
        return o.lr * (step + 1) / o.warmup_steps
    if o.schedule == "wsd":
        return o.lr * min(1, (total - step) / max(1, min(total // 5, total - o.warmup_steps)))
    done = (step - o.warmup_steps) / (total - o.warmup_steps)
    return o.lr * {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}[o.schedule]


def update(model: nn.Module, optimizer: torch.optim.Optimizer, lr: float, o: argparse.Namespace) -> None:
    if o.clip_norm:
        nn.utils.clip_grad_norm_(model.parameters(), o.clip_norm)
    for group in optimizer.param_groups:
        group["lr"] = lr
    optimizer.step()


def load_text(path: str, o: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """Samples and their targets, both [rows, context]. Every epoch cuts them at the same places."""
    with h5py.File(path) as file:
        tokens = torch.from_numpy(file["tokens"][:].astype("i8")).to(o.device)
    padding = (0, -(len(tokens) - 1) % o.context)
    return F.pad(tokens[:-1], padding).view(-1, o.context), F.pad(tokens[1:], padding, value=NO_TARGET).view(
        -1, o.context
    )


def with_targets(values: Tensor, y: Tensor) -> Tensor:
    """For text, the positions that have a target, as rows."""
    if y.dim() == 1 or y.is_floating_point():
        return values
    return values[y != NO_TARGET] if (y == NO_TARGET).any() else values.flatten(0, 1)


def load(path: str, o: argparse.Namespace) -> tuple[Tensor, Tensor]:
    """With --normalize standard, the test set must be the training set."""
    if torch_models.takes_text(o):
        return load_text(path, o)
    with h5py.File(path) as file:
        x, y = torch.from_numpy(file["x"][:]), torch.from_numpy(file["y"][:])
    x = torch_models.as_model_input(x.float().div_(255 if x.dtype == torch.uint8 else 1), o)
    if o.normalize == "standard":
        deviation, mean = torch.std_mean(x, [0, *range(2, x.dim())], correction=0, keepdim=True)
        x = (x - mean) / deviation
    y = y.float().reshape(len(y), -1) if y.is_floating_point() else y.long().flatten()
    return x.to(o.device), y.to(o.device)


def take(x: Tensor, rows: Tensor) -> Tensor:
    """These rows, with their channels still last in memory."""
    return x.movedim(1, -1).index_select(0, rows).movedim(-1, 1) if x.dim() > 3 else x.index_select(0, rows)


def batches(rows: int, team: int, o: argparse.Namespace) -> Iterator[Tensor]:
    seed = o.data_seed + (0 if o.distill == "logit" else TEAM_SEED_STRIDE * team)
    generator = torch.Generator().manual_seed(seed)
    while True:
        order = torch.arange(rows) if o.no_shuffle else torch.randperm(rows, generator=generator)
        yield from order.to(o.device).split(o.batch_size)


def task_loss(z: Tensor, y: Tensor, smoothing: float = 0.0) -> Tensor:
    return F.mse_loss(z, y) if y.is_floating_point() else F.cross_entropy(z, y, label_smoothing=smoothing)


def distillation_loss(z: Tensor, peers: list[Tensor], kind: str, temperature: float) -> Tensor:
    others = torch.stack(peers).detach()
    if kind == "mse":
        return F.mse_loss(z, others.mean(0))
    log_p, q = F.log_softmax(z / temperature, -1), F.softmax(others / temperature, -1).mean(0)
    rows = -(q * log_p) if kind == "cross_entropy" else log_p.exp() * (log_p - q.log())
    return temperature**2 * rows.sum(-1).mean()


def make_model(team: int, x: Tensor, outputs: int, o: argparse.Namespace) -> nn.Module:
    torch.manual_seed(o.seed + TEAM_SEED_STRIDE * team)
    model = torch_models.build(x, outputs, o)
    if o.init_from:
        with h5py.File(o.init_from) as file:
            model.load_state_dict({k: torch.tensor(v[()]) for k, v in file[f"teams/{team}/model"].items()})
    return model.to(o.device)


def forward(model: nn.Module, x: Tensor, o: argparse.Namespace) -> Tensor:
    """The outputs in float32, to which autocast would convert them for any loss."""
    with torch.autocast(x.device.type, torch.bfloat16, enabled=o.precision == "bf16"):
        return model(x).float()


def train(models: list[nn.Module], x: Tensor, y: Tensor, total: int, o: argparse.Namespace) -> tuple[int, list[float]]:
    """Runs `total` steps. Returns the number of samples that all teams saw, and the last team's first losses."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    kind = o.distill_loss or ("mse" if y.is_floating_point() else "cross_entropy")
    optimizers = [make_optimizer(model, o) for model in models]
    streams = [batches(len(x), team, o) for team in range(o.teams)]
    copies, in_flight, samples, losses = None, None, 0, []
    for step in range(total):
        distilling = o.distill != "none" and step >= o.distill_burn_in
        if distilling and o.distill == "weights" and (step - o.distill_burn_in) % o.distill_every == 0:
            sent = [copy.deepcopy(model).requires_grad_(False).eval() for model in models]
            copies, in_flight = (in_flight or sent) if o.distill_overlap else sent, sent
        rows = [next(stream) for stream in streams]
        samples += sum(len(r) for r in rows)
        rows = [r.tensor_split(ranks)[rank] for r in rows] if ranks > 1 else rows
        for optimizer in optimizers:
            optimizer.zero_grad()
        for part in zip(*(r.tensor_split(min(o.accumulate, len(r))) for r in rows), strict=True):
            inputs = [take(x, r) for r in part]
            labels = [y[r] for r in part]
            outputs = [
                with_targets(forward(model, a, o), b) for model, a, b in zip(models, inputs, labels, strict=True)
            ]
            for team, (batch, own) in enumerate(zip(inputs, labels, strict=True)):
                loss = task_loss(outputs[team], with_targets(own, own), o.label_smoothing)
                if distilling:
                    others = [t for t in range(o.teams) if t != team]
                    peers = [
                        outputs[t] if o.distill == "logit" else with_targets(forward(copies[t], batch, o), own)
                        for t in others
                    ]
                    loss = loss + o.distill_weight * distillation_loss(outputs[team], peers, kind, o.temperature)
                if o.accumulate > 1:
                    loss = loss * len(outputs[team]) / len(with_targets(y[rows[team]], y[rows[team]]))
                loss.backward()
            losses.append(loss.detach())
            del outputs  # Or the next forward pass would find these logits still in memory.
        for model, optimizer in zip(models, optimizers, strict=True):
            update(model, optimizer, learning_rate(step, total, o), o)
    return samples, [loss.item() for loss in losses[:10]]


@torch.no_grad()
def score(model: nn.Module, x: Tensor, y: Tensor) -> dict[str, float]:
    z = with_targets(torch.cat([model.eval()(batch) for batch in x.split(512)]), y)
    accuracy = {"test_accuracy": (z.argmax(1) == y).float().mean().item()} if y.dim() == 1 else {}
    return {"test_loss": task_loss(z, with_targets(y, y)).item(), **accuracy}


def main() -> None:
    o = make_parser().parse_args()
    o.teams = o.teams or (1 if o.distill == "none" else 2)
    torch.set_num_threads(o.threads)
    torch.set_flush_denormal(True)
    muon: Any = importlib.import_module("torch.optim._muon")
    if o.float32_muon:
        muon._zeropower_via_newtonschulz = newton_schulz_in_float32
    if o.compile:
        muon._zeropower_via_newtonschulz = torch.compile(muon._zeropower_via_newtonschulz, dynamic=False)
    x, y = load(o.data, o)
    outputs = y.shape[1] if y.is_floating_point() else int(y.max()) + 1
    models = [make_model(team, x, outputs, o) for team in range(o.teams)]
    trained: list[nn.Module] = list(models)
    if "RANK" in os.environ:
        assert o.teams == 1, "under torchrun there is one team"
        place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
        method = f"file://{o.rendezvous}" if o.rendezvous else None
        dist.init_process_group("gloo" if o.device == "cpu" else "nccl", method, **place)
        trained = [nn.parallel.DistributedDataParallel(models[0], gradient_as_bucket_view=True)]

    total = o.steps or o.epochs * math.ceil(len(x) / o.batch_size)
    make_optimizer(models[0], o)  # The first optimizer imports for a second or more; keep that out of the timing.
    if o.compile:
        trained = [torch.compile(model, dynamic=False) for model in trained]
    if o.compile or o.warm_up:
        first_weights = [copy.deepcopy(model.state_dict()) for model in models]
        for rows in {o.batch_size, len(x) % o.batch_size} - {0}:  # Each size of batch is compiled.
            train(trained, x[:rows], y[:rows], 2, o)
        for model, weights in zip(models, first_weights, strict=True):
            model.load_state_dict(weights)
    start = time.perf_counter()
    samples, losses = train(trained, x, y, total, o)
    if o.device != "cpu":
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start

    if int(os.environ.get("RANK", 0)) == 0:
        test = load(o.test_data, o) if o.test_data else None
        teams = [{"team": t, **(score(model, *test) if test else {})} for t, model in enumerate(models)]
        print(
            json.dumps(
                {
                    "steps": total,
                    "seconds": seconds,
                    "samples_per_second": samples / seconds,
                    "losses": losses,
                    "teams": teams,
                }
            )
        )
        if o.save:
            with h5py.File(o.save, "w") as file:
                for team, model in enumerate(models):
                    for name, tensor in model.state_dict().items():
                        file[f"teams/{team}/model/{name}"] = tensor.cpu().numpy()
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
