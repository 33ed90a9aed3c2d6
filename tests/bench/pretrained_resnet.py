#!/usr/bin/env python3
"""Compares `predict` with torchvision for a pretrained ResNet of the Hugging Face hub, and then fine-tunes it.

Run it with a Python that has torchvision, safetensors and huggingface_hub. It fails if a probability differs by 1e-4.
"""

import tempfile
from pathlib import Path

import h5py
import torch
import torchvision
import workloads
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from workloads import execute


def write_images(source, rows, size, path):
    """Fashion-MNIST, enlarged, and normalised into three channels as ImageNet's images are."""
    with h5py.File(source) as file:
        x, y = torch.from_numpy(file["x"][:rows]).reshape(-1, 1, 28, 28) / 255, file["y"][:rows]
    x = torch.nn.functional.interpolate(x, size, mode="bilinear").repeat(1, 3, 1, 1)
    x = torchvision.transforms.functional.normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    with h5py.File(path, "w") as file:
        file["x"], file["y"] = x.numpy(), y
    return path


@torch.no_grad()
def compare(what, options, weights, data):
    state = load_file(weights)
    model = getattr(torchvision.models, options.model)(num_classes=len(state["fc.bias"])).eval()
    model.load_state_dict(state, strict=True)
    output = data.with_name("predictions.h5")
    execute([options.codistill, "predict", "--checkpoint", weights, "--data", data, "--output", output])
    with h5py.File(data) as inputs, h5py.File(output) as ours:
        expected = model(torch.from_numpy(inputs["x"][:])).softmax(1).numpy()
        difference = abs(ours["probability"][:] - expected).max()
    print(f"{what}: probabilities of up to {expected.max():.2f} differ from torchvision's by at most {difference:.1e}.")
    assert difference < 1e-4


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--model", choices=["resnet18", "resnet50"], default="resnet18")
    options = parser.parse_args()
    pretrained = hf_hub_download(f"timm/{options.model}.a1_in1k", "model.safetensors")
    hf_hub_download(f"timm/{options.model}.a1_in1k", "config.json")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        workloads.write_fashion_mnist(options.data, scratch)
        compare("Pretrained", options, pretrained, write_images(scratch / "test.h5", 64, 224, scratch / "large.h5"))

        training = write_images(scratch / "train.h5", 1000, 160, scratch / "few.h5")
        test = write_images(scratch / "test.h5", 1000, 160, scratch / "few-test.h5")
        arguments = f"--model {options.model} --eval-every 1000".split()
        command = [options.codistill, "train", "--data", training, "--test-data", test, *arguments]
        for start, more in {
            "random": ["--epochs", "5", "--schedule", "linear"],
            "pretrained": ["--init-from", pretrained],
        }.items():
            print(f"From {start} weights:\n{execute([*command, *more, '--out', scratch / start]).stdout}")
        export = scratch / "tuned.safetensors"
        execute([options.codistill, "export", "--checkpoint", scratch / "pretrained", "--output", export])
        compare("Fine-tuned", options, export, test)


if __name__ == "__main__":
    main()
