"""The models and the own losses of tests/e2e/loss_cases.py."""

import torch
import torch.nn.functional as F
from torch import nn


def table(outputs=3):
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, outputs))


def field(outputs=3):
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, outputs, 1))


class ImageAndTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.regions, self.head = nn.Conv2d(2, 4, 3), nn.Embedding(4, 2), nn.Linear(11, 3)

    def forward(self, image, region, numbers):
        return self.head(torch.cat([self.conv(image).tanh().mean((2, 3)), self.regions(region), numbers], 1))


def bert():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"vocab_size": 30, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    rest = {"intermediate_size": 12, "max_position_embeddings": 10, "num_labels": 3, "initializer_range": 0.3}
    without_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    return BertForSequenceClassification(BertConfig(**sizes, **rest, **without_dropout))


def complex_product(equation, a, b):
    """The exporter has no einsum of complex numbers, so both have their parts along a last axis."""
    real = torch.einsum(equation, a[..., 0], b[..., 0]) - torch.einsum(equation, a[..., 1], b[..., 1])
    imaginary = torch.einsum(equation, a[..., 0], b[..., 1]) + torch.einsum(equation, a[..., 1], b[..., 0])
    return torch.stack([real, imaginary], -1)


class Fourier2d(nn.Module):
    """As Li et al. have it: the lowest modes of both signs are mixed, and the others dropped."""

    def __init__(self, width=4, modes=2):
        super().__init__()
        self.modes = modes
        self.lift, self.local, self.project = nn.Conv2d(2, width, 1), nn.Conv2d(width, width, 1), nn.Conv2d(width, 3, 1)
        self.low, self.high = (nn.Parameter(torch.rand(width, width, modes, modes, 2) / width) for _ in range(2))

    def forward(self, x):
        x, m = self.lift(x), self.modes
        spectrum = torch.view_as_real(torch.fft.rfft2(x))
        mixed = torch.zeros_like(spectrum)
        mixed[:, :, :m, :m] = complex_product("bixy,ioxy->boxy", spectrum[:, :, :m, :m], self.low)
        mixed[:, :, -m:, :m] = complex_product("bixy,ioxy->boxy", spectrum[:, :, -m:, :m], self.high)
        return self.project(F.gelu(torch.fft.irfft2(torch.view_as_complex(mixed), s=x.shape[-2:]) + self.local(x)))


class Fourier1d(nn.Module):
    """An odd length, other scalings, padded modes, a complex product, and the size of a whole spectrum."""

    def __init__(self):
        super().__init__()
        self.mix, self.filter = nn.Parameter(torch.rand(2, 2, 3, 2)), nn.Parameter(torch.rand(2, 15, 2))
        self.head = nn.Linear(30, 3)

    def forward(self, x):
        modes = torch.view_as_real(torch.fft.rfft(x, norm="forward"))[:, :, :3]
        mixed = F.pad(complex_product("bix,iox->box", modes, self.mix), (0, 0, 0, 5))
        x = torch.fft.irfft(torch.view_as_complex(mixed), n=15, norm="forward")
        filtered = torch.fft.fft(x, norm="ortho") * torch.view_as_complex(self.filter)
        return self.head((torch.fft.ifft(filtered, norm="ortho").real + (filtered + 1).abs()).flatten(1))


MODELS = {
    "table": table,
    "table-1": lambda: table(1),
    "field": field,
    "field-1": lambda: field(1),
    "field-sigmoid": lambda: field(1).append(nn.Sigmoid()),
    "image_and_table": ImageAndTable,
    "bert": bert,
    "fourier_2d": Fourier2d,
    "fourier_1d": Fourier1d,
}


def binary_dice(p, hot):
    return 1 - ((2 * (p * hot).sum((2, 3)) + 1) / ((p + hot).sum((2, 3)) + 1)).mean(1)


def soft_dice(logits, hot):
    return binary_dice(logits.softmax(1), hot)


def dice(logits, labels):
    return soft_dice(logits, F.one_hot(labels, 3).movedim(-1, 1).float())


def scattered_dice(logits, labels):
    return soft_dice(logits, torch.zeros_like(logits).scatter(1, labels[:, None], 1))


def masked_dice(logits, labels):
    counts = (labels != -100)[:, None]
    hot = F.one_hot(labels.clamp(min=0), 3).movedim(-1, 1)
    return binary_dice(logits.softmax(1) * counts, (hot * counts).float())


def focal(logits, labels):
    """A value for each pixel, which codistill averages."""
    losses = F.cross_entropy(logits, labels, torch.tensor([1.0, 2, 0.5]), reduction="none")
    return (1 - torch.exp(-losses)) ** 2 * losses


def margin(logits, labels):
    """It changes if a constant is added to the logits."""
    chosen = logits.gather(1, labels.clamp(min=0)[:, None])
    return (1 - chosen + logits).relu().mean(1) + 0.1 * logits.logsumexp(1) ** 2


def sharp_bce(logits, targets):
    """The logits are so large that a sigmoid rounds to 0 or 1."""
    return F.binary_cross_entropy_with_logits(300 * logits, targets, reduction="none").mean(1) / 300


def physics(outputs, targets):
    relative = (outputs - targets).flatten(1).norm(dim=1) / targets.flatten(1).norm(dim=1)
    errors = (outputs - targets) / 4
    terms = outputs.diff(dim=2).square().mean(2), errors.cosh().log().mean(2), errors.cumsum(3).atan().mean(2)
    angle = (0.9 * F.cosine_similarity(outputs, targets)).acos().mean((1, 2))
    return relative + sum(terms).mean((1, 2)) + angle + torch.fft.rfft2(errors).abs().mean((1, 2, 3))


def masked_l1(outputs, targets):
    present = ~targets.isnan()
    return ((outputs - targets.nan_to_num()).abs() * present).sum((1, 2, 3)) / present.sum((1, 2, 3))
