"""Hugging Face folders, as --model, as --checkpoint and as the output of export."""

import json
import shutil

import numpy as np
import pytest
from data_forms import refusal
from harness import SAMPLES, RunFolder, run, train
from model_cases import starting_weights
from numpy_model import as_bfloat16, distance
from test_export import load, save, save_bfloat16
from test_inference import evaluate
from test_model_reference import EXPECTED
from texts import GPT2, log_probabilities

WEIGHTS = starting_weights(EXPECTED["gpt2-weights"]["shapes"])
UNTIED = {name: values for name, values in WEIGHTS.items() if name != "lm_head.weight"}
CONFIG = {"model_type": "gpt2", "n_layer": 2, "n_embd": 24, "n_head": 2, "n_positions": 37, "vocab_size": 50}
TOKENS = np.random.default_rng(0).integers(0, 50, 200)
MERGES = "#version: 0.2\nĠ t\n" * 10_000  # More than an HDF5 attribute's usual 64 kB.
START = "--data tokens.npy --model hub --batch-size 2"


def write_folder(parent, tensors=UNTIED, **settings):
    np.save(parent / "tokens.npy", TOKENS)
    (parent / "hub").mkdir(exist_ok=True)
    save(parent / "hub/model.safetensors", tensors, metadata={"format": "pt"})
    (parent / "hub/config.json").write_text(json.dumps(CONFIG | settings))
    (parent / "hub/merges.txt").write_text(MERGES, encoding="utf-8")


OLDER = {name.removeprefix("transformer."): values for name, values in UNTIED.items()}
FORMS = {
    "saved": UNTIED,
    "both tied tensors": WEIGHTS,
    "only the head": {name: values for name, values in WEIGHTS.items() if "wte" not in name},
    "older": OLDER | {"h.0.attn.bias": np.ones((1, 1, 37, 37), "?"), "h.0.attn.masked_bias": np.array(-1e4, "f4")},
    "float16": {name: values.astype("f2") for name, values in UNTIED.items()},
}


@pytest.mark.parametrize("form", FORMS)
def test_eval_takes_a_folder_in_each_form(form, tmp_path):
    write_folder(tmp_path, FORMS[form])
    expected = -log_probabilities(FORMS[form] if form == "float16" else UNTIED, TOKENS, 37).mean()
    loss = evaluate(f"--checkpoint {tmp_path}/hub --data {tmp_path}/tokens.npy")["loss"]
    assert loss == pytest.approx(expected, abs=1e-5)


def test_eval_takes_a_folder_of_bfloat16(tmp_path):
    rounded = {name: as_bfloat16(values).astype("f4") for name, values in UNTIED.items()}
    write_folder(tmp_path)
    save_bfloat16(tmp_path / "hub/model.safetensors", rounded)
    loss = evaluate(f"--checkpoint {tmp_path}/hub --data {tmp_path}/tokens.npy")["loss"]
    assert loss == pytest.approx(-log_probabilities(rounded, TOKENS, 37).mean(), abs=1e-5)


def test_a_run_from_a_folder_needs_it_no_more_and_exports_it_again(tmp_path):
    write_folder(tmp_path, eos_token_id=7, attn_pdrop=0.25, torch_dtype="float16")
    first = train(tmp_path / "run", f"{START} --context 20 --lr 0 --steps 1", 2, cwd=tmp_path)
    assert distance(first.weights(), UNTIED) == 0
    shutil.rmtree(tmp_path / "hub")
    run("train --config run/config.toml --steps 2", cwd=tmp_path)
    train(tmp_path / "next", "--config run/config.toml --init-from run --steps 1", cwd=tmp_path)
    run("export --checkpoint next --output exported/", cwd=tmp_path)
    folder = tmp_path / "exported"
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", "merges.txt", "model.safetensors"]
    assert (folder / "merges.txt").read_text(encoding="utf-8") == MERGES
    config = json.loads((folder / "config.json").read_text())
    assert config.items() >= (CONFIG | {"eos_token_id": 7, "attn_pdrop": 0.25, "resid_pdrop": 0.1}).items()
    assert "torch_dtype" not in config and config["dtype"] == "float32"
    tensors = load(folder / "model.safetensors")[0]
    assert tensors.keys() == UNTIED.keys() and distance(tensors, UNTIED) == 0
    loss = evaluate(f"--checkpoint {folder} --data {tmp_path}/tokens.npy")["loss"]
    assert loss == pytest.approx(-log_probabilities(UNTIED, TOKENS, 20).mean(), abs=1e-5)


def test_the_folder_gives_the_dropout_unless_the_user_does(tmp_path):
    write_folder(tmp_path, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0.5)
    losses = [
        train(tmp_path / str(i), f"{START} --no-shuffle --lr 0 --epochs 1 {more}", cwd=tmp_path).metrics[-1][
            "train_loss"
        ]
        for i, more in enumerate(["", "--dropout 0"])
    ]
    assert losses[0] != pytest.approx(losses[1], abs=1e-4)
    assert losses[1] == pytest.approx(-log_probabilities(UNTIED, TOKENS, 37).mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"model_type": "gemma"}, "", 'has the model_type "gemma", but codistill reads only resnet, gpt2, llama'),
        ({"activation_function": "relu"}, "", 'sets activation_function to "relu"'),
        ({"scale_attn_by_inverse_layer_idx": True}, "", "sets scale_attn_by_inverse_layer_idx to true"),
        ({"tie_word_embeddings": False}, "", "sets tie_word_embeddings to false"),
        ({"is_causal": False}, "", "sets is_causal to false"),
        ({"model_type": "resnet", "depths": [1, 1]}, "", "sets depths to [1,1], but codistill's resnet50 has"),
        ({"extra": json.loads("[" * 65 + "]" * 65)}, "", "more than 64 levels"),
        ({f"key {i}": i for i in range(200_000)}, "", "more than 100,000 values"),
        ({"n_inner": 50}, "", "sets n_inner to 50"),
        ({"layer_norm_epsilon": 1e-6}, "", "sets layer_norm_epsilon to 1e-06"),
        ({"n_head": None}, "", 'n_head is "null", but must be'),
        ({"n_layer": 3}, "", "lacks transformer.h.2.ln_1.weight"),
        ({"vocab_size": 60}, "", "has the shape [50, 24], but this model needs [60, 24]"),
        ({}, "--context 38", "--context is 38, but the model has only 37 positions"),
        ({}, "--layers 3", "--layers is 3, but the model in hub has 2"),
        ({}, "--model distilbert/distilgpt2", "must be downloaded first"),
        ({}, "--model .", "has no config.json with a model_type"),
    ],
)
def test_what_we_do_not_compute_is_refused_by_name(settings, options, words, tmp_path):
    write_folder(tmp_path, **settings)
    assert words in refusal(tmp_path, f"{START} {options}")


def test_a_folder_with_other_weights_than_we_take_is_refused(tmp_path):
    write_folder(tmp_path, WEIGHTS | {"lm_head.weight": WEIGHTS["lm_head.weight"] + 1})
    assert "differ, but this model ties them" in refusal(tmp_path, START)
    (tmp_path / "hub/model.safetensors").rename(tmp_path / "hub/pytorch_model.bin")
    assert "hub has no model.safetensors" in refusal(tmp_path, START)


def test_two_likely_slips_are_objected_to(tmp_path):
    write_folder(tmp_path)
    (tmp_path / "hub").rename(tmp_path / "gpt2")
    (tmp_path / "text.txt").write_text("raw text, and not its tokens")
    options = f"--data text.txt {GPT2} --vocabulary 300 --steps 1"
    error = refusal(tmp_path, options)
    assert "each byte is a token" in error and "pass --model ./gpt2" in error
    assert error.endswith("--accept random-weights,bytes.") and "--accept bytes." in refusal(
        tmp_path, f"{options} --accept random-weights"
    )
    run(f"train --out run {options} --accept random-weights,bytes", cwd=tmp_path)


def test_only_a_model_of_transformers_is_exported_as_a_folder(tmp_path):
    arguments = f"export --checkpoint {SAMPLES}/format-1/run --output {tmp_path}"
    assert "Name a .safetensors file" in run(f"{arguments}/model/", expect=2).error
    assert list(tmp_path.iterdir()) == []
    assert "export writes safetensors" in run(f"{arguments}/model.pt", expect=2).error


def test_the_stored_run_still_opens_resumes_and_exports_its_files(tmp_path):
    sample = SAMPLES / "language-1"
    stored = RunFolder(shutil.copytree(sample / "run", tmp_path / "run"))
    loss = evaluate(f"--checkpoint {stored.path} --data {sample}/tokens.npy")["loss"]
    assert loss == pytest.approx(stored.summary["teams"][0]["test_loss"], abs=1e-5)
    data = f"--data {sample}/tokens.npy --test-data {sample}/tokens.npy"
    assert "Resuming" in run(f"train --config {stored.path}/config.toml {data} --out {stored.path} --steps 6").stderr
    run(f"export --checkpoint {stored.path} --output {tmp_path}/exported/")
    assert (tmp_path / "exported/vocab.json").read_text() == '{"a": 0}'


def test_weights_for_other_heads_or_positions_are_refused_with_the_option_to_pass(tmp_path):
    write_folder(tmp_path, n_head=1, num_attention_heads=2)
    train(tmp_path / "run", f"{START} --steps 1", cwd=tmp_path)
    run("export --checkpoint run --output model.safetensors", cwd=tmp_path)
    model = "--data tokens.npy --model gpt2 --layers 2 --width 24 --vocabulary 50"
    for start in ["hub", "run", "model.safetensors"]:
        assert (
            "Pass --heads 2"
            in run(f"train {model} --context 37 --init-from {start} --out a", None, 2, cwd=tmp_path).error
        )
    error = run(f"train {model} --heads 2 --context 9 --init-from run --out b", expect=2, cwd=tmp_path).error
    assert "Pass --max-context 37" in error


def test_a_config_that_is_nested_without_end_is_refused(tmp_path):
    write_folder(tmp_path)
    (tmp_path / "hub/config.json").write_text('{"model_type": "gpt2", "n_inner": ' + "[" * 90_000 + "]" * 90_000 + "}")
    assert "more than 64 levels" in refusal(tmp_path, START)


def test_an_export_does_not_join_another_models_tokenizer(tmp_path):
    write_folder(tmp_path)
    train(tmp_path / "run", f"--data tokens.npy {GPT2} --steps 1", cwd=tmp_path)
    assert "merges.txt" in run("export --checkpoint run --output hub/", expect=2, cwd=tmp_path).error
    assert distance(load(tmp_path / "hub/model.safetensors")[0], UNTIED) == 0
