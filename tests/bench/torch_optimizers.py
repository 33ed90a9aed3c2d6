"""The optimizers of codistill that PyTorch lacks, or has only in part."""

import argparse
from typing import Any

import torch
from torch import Tensor, nn


class Lamb(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:
        for group, w in ((each, w) for each in self.param_groups for w in each["params"]):
            state = self.state[w]
            t = state["t"] = state.get("t", 0) + 1
            m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * w.grad
            v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * w.grad**2
            update = m / (1 - 0.9**t) / ((v / (1 - 0.999**t)).sqrt() + 1e-6) + group["weight_decay"] * w
            trust = w.norm() / update.norm() if w.norm() > 0 and update.norm() > 0 else 1.0
            w -= group["lr"] * trust * update


def newton_schulz_in_float32(matrix: Tensor, coefficients: tuple[float, ...], steps: int, eps: float) -> Tensor:
    (a, b, c), x = coefficients, matrix / matrix.norm().clamp(min=eps)
    for _ in range(steps):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class MuonAndAdamW(torch.optim.Optimizer):
    """torch.optim.Muon takes only matrices, so a convolution's weight goes through a flat copy."""

    def __init__(self, model: nn.Module, groups: list[dict[str, Any]], o: argparse.Namespace) -> None:
        layers = [each for each in model.modules() if type(each).__name__.startswith(("Linear", "Conv"))]
        layers.remove([each for each in layers if isinstance(each, nn.Linear)][-1])
        self.flat = {w: w if w.dim() == 2 else w.detach().flatten(1).clone() for w in (x.weight for x in layers)}
        rest = [group | {"params": [w for w in group["params"] if w not in self.flat]} for group in groups]
        common = {"lr": o.lr, "weight_decay": o.weight_decay}
        self.muon = torch.optim.Muon(self.flat.values(), adjust_lr_fn="match_rms_adamw", **common)
        self.adamw = torch.optim.AdamW(rest, betas=o.betas, fused=True, **common)
        super().__init__(model.parameters(), common)

    @torch.no_grad()
    def step(self) -> None:
        copied = {w: flat for w, flat in self.flat.items() if flat is not w}
        for w, flat in copied.items():
            flat.grad = w.grad.flatten(1)
        for optimizer in (self.muon, self.adamw):
            for group in optimizer.param_groups:
                group["lr"] = self.param_groups[0]["lr"]
            optimizer.step()
        for w, flat in copied.items():
            w.copy_(flat.view(w.shape))
