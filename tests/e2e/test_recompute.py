"""--recompute saves memory, and changes no bit."""

import re

import numpy as np
import onnx_cases
import pytest
from harness import run, train
from images import CNN, write_images
from texts import GPT2, write_text


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", ["cnn", "gpt2", "unet"])
def test_a_run_that_recomputes_half_of_its_steps_has_the_same_bits(model, precision, tmp_path):
    onnx_cases.write_data(onnx_cases.CASES["unet"], tmp_path)
    options = {
        "cnn": f"--data {write_images(tmp_path / 'images.h5')} {CNN} --channels 4,6,8 --dropout 0.2",
        "gpt2": f"--data {write_text(tmp_path / 'text.txt')} {GPT2} --layers 3 --dropout 0.2 --accumulate 2",
        "unet": onnx_cases.arguments_of("unet"),
    }[model] + f" --precision {precision}"
    plain = train(tmp_path / "plain", f"{options} --steps 4", 2, cwd=tmp_path)
    first = train(tmp_path / "mixed", f"{options} --steps 2 --recompute --profile", 2, cwd=tmp_path)
    assert any("recompute" in entry["name"] for entry in first.summary["profile"])
    assert train(tmp_path / "mixed", f"{options} --steps 4", 2, cwd=tmp_path).hashes == plain.hashes


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_twelve_layers_need_under_a_third_of_the_activations(precision, tmp_path):
    def needed(extra):
        """So long a batch is refused, and its activations are nearly all that it needs."""
        model = f"--model gpt2 --layers 12 --width 512 --context 1024 --batch-size 8000 --precision {precision}"
        error = run(f"train --data tokens.npy --out run {model} {extra}", expect=2, cwd=tmp_path).error
        number, unit = re.search(r"needs about ([\d.]+) ([GT])B", error).groups()
        return float(number) * {"G": 1, "T": 1000}[unit]

    np.save(tmp_path / "tokens.npy", np.zeros(8000 * 1024 + 1, "u1"))
    assert needed("--recompute") < needed("") / 3
