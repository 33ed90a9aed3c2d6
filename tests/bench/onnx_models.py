"""PyTorch models as users write them, for the tests of ONNX import. Each comes small, and some at full size too."""

import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models import mobilenetv3, resnet
from torchvision.ops import stochastic_depth


def small_resnet():
    """torchvision's ResNet-18 with a sixteenth of its channels."""
    model = resnet.resnet18(num_classes=4)
    model.conv1, model.bn1, model.inplanes = nn.Conv2d(3, 4, 7, 2, 3, bias=False), nn.BatchNorm2d(4), 4
    for stage, width in enumerate([4, 4, 8, 8], start=1):
        setattr(model, f"layer{stage}", model._make_layer(resnet.BasicBlock, width, 2, 2 if stage > 1 else 1))
    model.fc = nn.Linear(8, 4)
    return model


def with_larger_classifier(mobilenet):
    """torchvision's first weights are so small there that a few steps would hardly move the other layers."""
    for layer in (mobilenet.classifier[0], mobilenet.classifier[3]):
        layer.reset_parameters()
    return mobilenet


def small_mobilenet():
    """Three of torchvision's blocks: with squeeze-and-excitation, with ReLU, and with a residual sum."""
    block = mobilenetv3.InvertedResidualConfig
    blocks = [
        block(8, 3, 8, 8, True, "RE", 2, 1, 1),
        block(8, 3, 16, 8, False, "RE", 1, 1, 1),
        block(8, 5, 16, 8, True, "HS", 1, 1, 1),
    ]
    return with_larger_classifier(mobilenetv3.MobileNetV3(blocks, 16, num_classes=4, dropout=0.0))


class UNet(nn.Module):
    def __init__(self, width=4, classes=3):
        super().__init__()

        def block(inputs, outputs, norm):
            return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), norm, nn.ReLU())

        self.down1 = block(2, width, nn.BatchNorm2d(width))
        self.down2 = block(width, 2 * width, nn.GroupNorm(2, 2 * width))
        self.bottom = block(2 * width, 2 * width, nn.InstanceNorm2d(2 * width, affine=True))
        self.up2 = block(4 * width, 2 * width, nn.BatchNorm2d(2 * width))
        self.transposed = nn.ConvTranspose2d(2 * width, width, 2, stride=2)
        self.up1 = block(2 * width, width, nn.BatchNorm2d(width))
        self.head = nn.Conv2d(width, classes, 1)

    def forward(self, x):
        first = self.down1(x)
        second = self.down2(F.max_pool2d(first, 2))
        x = F.interpolate(self.bottom(F.max_pool2d(second, 2)), scale_factor=2, mode="bilinear")
        x = self.up2(torch.cat([second, x], dim=1))
        return self.head(self.up1(torch.cat([first, self.transposed(x)], dim=1)))


def volume_regressor(width=4):
    return nn.Sequential(
        nn.Conv3d(1, width, 3, padding=1, bias=False),
        nn.BatchNorm3d(width),
        nn.LeakyReLU(0.1),
        nn.MaxPool3d(2),
        nn.Conv3d(width, 2 * width, (1, 3, 3), padding=(0, 1, 1)),
        nn.SiLU(),
        nn.AvgPool3d(2, ceil_mode=True),
        nn.Flatten(),
        nn.LazyLinear(8),
        nn.GELU(),
        nn.Linear(8, 3),
    )


class Encoder(nn.Module):
    """Classifies sequences of feature vectors by a class token, with fixed position codes in a buffer."""

    def __init__(self, width=8, heads=2, layers=2, dropout=0.0):
        super().__init__()
        self.project = nn.Linear(5, width)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.register_buffer("positions", torch.sin(torch.arange(20.0)[:, None] / torch.arange(1.0, width + 1)))
        layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, "gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)
        self.head = nn.Linear(width, 4)

    def forward(self, x):
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), self.project(x)], dim=1)
        return self.head(self.encoder(x + self.positions[: x.shape[1]])[:, 0])


class TokenEncoder(nn.Module):
    """Classifies sequences of tokens, of which 0 is padding. The batch is the encoder's second axis."""

    def __init__(self, width=8):
        super().__init__()
        self.embedding = nn.Embedding(11, width)
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
        self.head = nn.Linear(width, 4)

    def forward(self, tokens):
        x = self.encoder(self.embedding(tokens).transpose(0, 1), src_key_padding_mask=tokens == 0)
        return self.head(x.mean(dim=0))


class QueryPooling(nn.Module):
    """A learned query passes through a layer before it meets the input, and so before the file shows its batch."""

    def __init__(self):
        super().__init__()
        self.query = nn.Parameter(torch.randn(1, 1, 8))
        self.attention = nn.MultiheadAttention(8, 2, kdim=5, vdim=5, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.attention(self.query.expand(x.shape[0], -1, -1), x, x, need_weights=False)[0][:, 0])


class FieldRegressor(nn.Module):
    """Maps a field to a field, with many of the smaller operators on its way."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 8, 3, padding=1, padding_mode="reflect")
        self.slope = nn.PReLU(4)
        self.norm = nn.LayerNorm(4, eps=1e-3)
        self.scale = nn.Parameter(torch.tensor(0.5))
        self.down = nn.Conv2d(4, 8, 4, padding="same")
        self.last = nn.ConvTranspose2d(2, 2, 3, stride=2, padding=1, output_padding=1)

    def forward(self, x):
        value, gate = self.first(x).chunk(2, dim=1)
        x = self.slope(value) * torch.sigmoid(gate)
        x = x + self.scale * self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        x = F.pixel_shuffle(F.elu(self.down(F.avg_pool2d(x, 3, 2, 1, count_include_pad=False))), 2)
        x = x / (1 + x.pow(2).sum(dim=1, keepdim=True)).sqrt()
        x = F.interpolate(self.last(x)[:, :, ::2, 1::2].flip(3), size=(6, 6), mode="nearest")
        return F.softplus(x) - x.amax(dim=(2, 3), keepdim=True).clamp(-0.1, 0.4)


class Tagger(nn.Module):
    """Gives a class for each position of a sequence, after attention that is written by hand."""

    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(4, 12)
        self.register_buffer("seen", torch.ones(7, 7).tril())
        self.gate = nn.Conv1d(4, 4, 1)
        self.head = nn.Linear(4, 3, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(x).reshape(x.shape[0], 7, 3, 2, 2).permute(2, 0, 3, 1, 4).unbind(0)
        scores = torch.einsum("bhid,bhjd->bhij", q, k).masked_fill(self.seen == 0, float("-inf"))
        x = x + (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)
        gate = F.adaptive_avg_pool1d(self.gate(x.transpose(1, 2)), 1).squeeze(-1)
        return self.head(x[:, :, [3, 0, 2, 1]] * gate.tanh()[:, None])


class FineTuned(nn.Module):
    """It has a batch norm in evaluation mode, a detached gate, position codes that are assigned, and odd poolings."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.head = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Linear(4 + 4 * 9, 4)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def train(self, mode=True):
        super().train(mode).norm.eval()
        return self

    def forward(self, x):
        codes = torch.zeros(5, 4)
        codes[:, ::2] = torch.arange(2.0)
        x = self.norm(self.conv(x.permute(0, 3, 1, 2))) + codes
        x = x * x.sigmoid().detach()
        return self.head(torch.cat([F.adaptive_avg_pool2d(x, size).flatten(1) for size in (1, 3)], dim=1))


class Masked(nn.Module):
    """With an input of ones and weights of 1, each output is 1, times its share of what both masks have kept."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4, 1, 1))

    def forward(self, x):
        return stochastic_depth(F.dropout2d(x * self.scale, 0.5, self.training), 0.2, "row", self.training).mean((2, 3))


class Recurrent(nn.Module):
    """Its LSTM is not imported."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 4, batch_first=True)

    def forward(self, x):
        return self.lstm(x.cumsum(1))[0].cumsum(1)[:, -1]


class Centred(nn.Module):
    """A sample's output depends on the others."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(30, 4)

    def forward(self, x):
        return self.head((x - x.mean(dim=0)).flatten(1))


def resnet18():
    return resnet.resnet18(num_classes=4)


def smooth_resnet18():
    """A rounding error can switch a ReLU's gradient on or off, but not SiLU's."""
    model = resnet18()
    for module in list(model.modules()):
        if hasattr(module, "relu"):
            module.relu = nn.SiLU()
    return model


def mobilenet_v3():
    return with_larger_classifier(mobilenetv3.mobilenet_v3_small(num_classes=4, dropout=0.0))


def wide_unet():
    return UNet(width=32)


def wide_volume_regressor():
    return volume_regressor(width=32)


def wide_encoder():
    return Encoder(width=128, heads=4, layers=4)


def export(model, example, path, exporter, opset=None, free_batch=False):
    """With the options that keep every parameter under its name."""
    model.train()
    if exporter == "dynamo":
        shapes = ({0: torch.export.Dim("batch")},) if free_batch else None
        options = {"optimize": False, "dynamic_shapes": shapes, "verbose": False}
    else:
        options = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
        options |= {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}} if free_batch else None}
    torch.onnx.export(model, (example,), path, opset_version=opset, **options)
