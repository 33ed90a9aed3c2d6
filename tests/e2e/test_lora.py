"""LoRA: where its base lives, what its checkpoints and merges hold, and its exports."""

import json
import re
import shutil
from pathlib import Path

import decoder_cases as cases
import numpy as np
import pytest
from harness import ON_GPUS, SAMPLES, Launch, RunFolder, need_module, run, train
from resuming import assert_resumes_to_the_same_bits, contents, cut_back
from safetensors.numpy import load_file
from sites import Sites, read_message

TUNE = "--lora 3 --batch-size 4 --lr 0.01"
ADAPTERS = cases.make_adapters("llama")


@pytest.fixture
def base(tmp_path):
    return cases.write_model(tmp_path / "base", "llama")


@pytest.fixture
def data(tmp_path):
    return cases.write_jsonl(tmp_path / "train.jsonl", cases.make_documents())


@pytest.fixture
def tuned(base, data, tmp_path):
    return train(tmp_path / "run", f"--model {base} --data {data} {TUNE} --steps 4 --checkpoint-every 2 --keep 0")


def evaluate(model, data, more=""):
    return json.loads(run(f"eval --checkpoint {model} --data {data} --json {more}").stdout)["loss"]


def with_other_end_token(base):
    folder = shutil.copytree(base, base.with_name("instruct"))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|im_end|>", "chat_template": cases.CHATML})
    )
    return folder


def test_it_starts_as_the_base_and_stores_the_adapter_alone(base, data, tmp_path):
    arguments = f"--model {base} --data {data} {TUNE} --batch-size 18 --steps 1 --log-every 1"
    folder = train(tmp_path / "run", arguments, 2)
    assert folder.metrics[0]["train_loss"] == pytest.approx(evaluate(base, data), abs=1e-5)
    weights = folder.weights()
    assert {key: values.shape for key, values in weights.items()} == {key: a.shape for key, a in ADAPTERS.items()}
    # As PEFT starts: A is uniform within 1 / sqrt(inputs), and has no gradient while B is 0.
    assert 0.9 < abs(weights["model.layers.0.mlp.down_proj.lora_A.weight"]).max() * 40**0.5 <= 1


@pytest.mark.parametrize(
    "more",
    ["--precision bf16", "--distill logit", "--distill weights --distill-every 2", "--sync diloco --sync-every 2"],
)
def test_teams_resume_to_the_same_bits(base, data, tmp_path, more):
    arguments = f"--model {base} --data {data} --test-data {data} {TUNE} --steps 5 {more}"
    folder = assert_resumes_to_the_same_bits(tmp_path / "run", arguments, 2, [3])
    assert folder.summary["teams"][0]["test_loss"] == pytest.approx(evaluate(folder.path, data, "--team 0"), rel=0.01)


def test_an_evaluator_and_a_teacher_compute_with_the_adapter(base, data, tuned, tmp_path):
    common = f"--model {base} --data {data} --test-data {data} {TUNE} --steps 3"
    watched = train(tmp_path / "watched", f"{common} --evaluators 1", 2)
    assert watched.summary["teams"][0]["test_loss"] == pytest.approx(evaluate(watched.path, data), abs=1e-5)
    run(f"export --checkpoint {tuned.path} --output {tmp_path}/merged/")
    teachers = enumerate([tuned.path, tmp_path / "merged", base])
    hashes = [train(tmp_path / f"taught-{i}", f"{common} --teacher {teacher}").hashes for i, teacher in teachers]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_moved_base_is_found_by_its_hash_and_another_is_refused(base, data, tuned, tmp_path):
    loss, hashes, moved = evaluate(tuned.path, data), tuned.hashes, base.rename(tmp_path / "moved")
    assert "--base" in run(f"eval --checkpoint {tuned.path} --data {data}", expect=2).error
    assert evaluate(tuned.path, data, f"--base {moved}") == loss
    cases.write_model(base, "llama", seed=1)
    cut_back(tuned, 1)
    for command in f"eval --checkpoint {tuned.path} --data {data}", f"train --config {tuned.path}/config.toml":
        assert "hash" in run(command, expect=2).error
    run(f"train --config {tuned.path}/config.toml --base {moved}")
    assert tuned.hashes == hashes


def test_the_exports_are_the_merged_model_and_the_adapter(base, data, tuned, tmp_path):
    run(f"export --checkpoint {tuned.path} --output {tmp_path}/merged/")
    run(f"export --checkpoint {tuned.path} --output {tmp_path}/adapter/ --adapter")
    trained, merged = tuned.weights(), load_file(tmp_path / "merged/model.safetensors")
    for key, values in cases.make_weights("llama").items():
        a, b = (trained.get(key.replace(".weight", f".lora_{side}.weight")) for side in "AB")
        np.testing.assert_allclose(merged.pop(key), values if a is None else values + 2 * b @ a, atol=1e-6)
    assert not merged
    adapter = load_file(tmp_path / "adapter/adapter_model.safetensors")
    np.testing.assert_equal(adapter, {f"base_model.model.{key}": values for key, values in trained.items()})
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], config["base_model_name_or_path"]) == (3, 6, str(base))
    assert len({evaluate(model, data) for model in (tuned.path, tmp_path / "merged", tmp_path / "adapter")}) == 1
    assert "--lora" in run(f"export --checkpoint {base} --output {tmp_path}/none/ --adapter", expect=2).error


@pytest.mark.parametrize(("name", "architecture"), [("llama", "LLAMA"), ("qwen3", "QWEN3"), ("gpt2", "GPT2")])
def test_gguf_has_the_names_and_rows_of_llama_cpp(tmp_path, name, architecture):
    gguf, folder = need_module("gguf"), cases.write_model(tmp_path / "model", name)
    run(f"export --checkpoint {folder} --output {tmp_path}/model.gguf")
    file, names = gguf.GGUFReader(tmp_path / "model.gguf"), gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture], 2)
    tensors = {tensor.name: tensor.data for tensor in file.tensors}
    for key, values in cases.make_weights(name).items():
        if name == "llama" and re.search("[qk]_proj", key):
            values = values.reshape(-1, 2, 4, 32).swapaxes(1, 2).reshape(values.shape)
        values = values.T if ".c_" in key else values
        np.testing.assert_array_equal(tensors[names.get_name(key, try_suffixes=(".weight", ".bias"))], values)
    vocabulary = cases.make_tokenizer()["model"]["vocab"]
    assert file.fields["tokenizer.ggml.tokens"].contents()[: len(vocabulary)] == list(vocabulary)
    assert file.fields["tokenizer.chat_template"].contents() == cases.CHATML


@pytest.mark.parametrize("setting", [{"use_dora": True}, {"use_rslora": True}, {"modules_to_save": ["lm_head"]}])
def test_a_variant_of_lora_is_refused_by_name(base, data, tmp_path, setting):
    adapter = cases.write_adapter(tmp_path / "adapter", "llama", **setting)
    assert next(iter(setting)) in run(f"eval --checkpoint {adapter} --base {base} --data {data}", expect=2).error


def test_another_model_folder_does_not_resume_but_a_copy_does(base, data, tmp_path):
    other, copy = cases.write_model(tmp_path / "other", "llama", seed=1), shutil.copytree(base, tmp_path / "copy")
    for name, more in {"full": "", "lora": "--lora 2"}.items():
        command = f"train --data {data} --out {tmp_path / name} --schedule constant {more}"
        run(f"{command} --model {base} --steps 1")
        assert "has other weights" in run(f"{command} --model {other} --steps 2", expect=2).error
        run(f"{command} --model {copy} --steps 2")


def test_a_run_from_a_config_resumes_with_the_first_command(base, data, tmp_path):
    arguments = f"--model {base} --data {data} --lora 2 --steps 2"
    first = train(tmp_path / "first", arguments, defaults=True)
    train(tmp_path / "second", f"--config {first.path}/config.toml")
    assert train(tmp_path / "second", arguments, defaults=True).hashes == first.hashes


def test_each_team_continues_on_its_own_base(base, data, tmp_path):
    other = cases.write_model(tmp_path / "other", "llama", seed=1)
    common = f"--model {base} --data {data} --test-data {data} {TUNE} --teams 2 --steps 2"
    first = train(tmp_path / "first", f"{common} --team 1:model={other}", 2)
    sizes = f"--config {first.path}/config.toml --team 1:init-from={first.path}"
    second = train(tmp_path / "second", f"{sizes} --init-from {first.path} --lr 0", 2)
    losses = [[team["test_loss"] for team in folder.summary["teams"]] for folder in (first, second)]
    assert losses[0] == losses[1]


def test_a_base_that_its_run_may_replace_is_refused(base, data, tmp_path):
    full = train(tmp_path / "full", f"--model {base} --data {data} --validation-fraction 0.2 --steps 2")
    arguments = f"--model {base} --init-from {full.path} --data {data} {TUNE} --lr 0 --steps 1"
    assert "best.h5" in run(f"train {arguments} --out {tmp_path}/run", expect=2).error
    assert evaluate(train(tmp_path / "run", f"{arguments} --last").path, data) == evaluate(full.path, data, "--last")


def test_a_given_tokenizer_must_fit_and_goes_with_the_adapter(base, data, tuned, tmp_path):
    arguments, foreign = f"--model {base} --data {data} {TUNE} --steps 1", cases.write_model(tmp_path / "m", "mistral")
    for command in f"train {arguments} --out {tmp_path}/no", f"eval --checkpoint {base} --data {data}":
        assert "other tokens" in run(f"{command} --tokenizer {foreign}", expect=2).error
    own = train(tmp_path / "own", f"{arguments} --tokenizer {with_other_end_token(base)}")
    for folder in own, tuned:
        run(f"export --checkpoint {folder.path} --adapter --output {folder.path}-adapter/")
        assert evaluate(f"{folder.path}-adapter", data) == evaluate(folder.path, data)
        assert Path(f"{folder.path}-adapter/tokenizer.json").exists() == (folder is own)


def test_an_export_replaces_only_exports(base, tuned, tmp_path):
    other, adapter = cases.write_model(tmp_path / "other", "qwen3"), cases.write_adapter(tmp_path / "peft", "llama")
    before = contents(tmp_path)
    shard = f"{base} --output {base}/model-00001-of-00003.safetensors"
    for words in shard, f"{tuned.path} --output {other}/", f"{tuned.path} --adapter --output {adapter}/":
        assert "would overwrite" in run(f"export --checkpoint {words}", expect=2).error
    assert contents(tmp_path) == before
    for more in ["new/", "new/", "own/ --adapter", "own/ --adapter"]:
        run(f"export --checkpoint {tuned.path} --output {tmp_path}/{more}")


def test_sites_send_the_adapter_alone_and_need_the_same_base(base, tmp_path):
    data = [cases.write_jsonl(tmp_path / f"{i}.jsonl", cases.make_documents(12 + 5 * i, seed=i)) for i in (0, 1)]
    sites = Sites(tmp_path, f"{TUNE} --sync average --sync-every 2 --steps 4", data=data)
    copy = shutil.copytree(base, tmp_path / "elsewhere")
    sites.run_all(more={0: f"--model {base}", 1: f"--model {copy}"})
    one_job = train(tmp_path / "one", f"--model {base} --data {data[0]} --data {data[1]} {sites.options}", 2)
    assert sites.hashes == one_job.hashes
    assert set(read_message(sites.file(1, "update-000001").read_bytes())[1]) == set(ADAPTERS)
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in sites.exchange.rglob("*.safetensors"))
    run(f"export --checkpoint {sites.exchange} --base {copy} --output {tmp_path}/joint/")
    assert evaluate(tmp_path / "joint", data[0]) == evaluate(sites.run_of(0).path, data[0])
    shutil.rmtree(sites.run_of(1).path)
    other = cases.write_model(tmp_path / "other", "llama", seed=1)
    assert "base" in sites.run(1, f"--model {other}", expect=2).error


def test_sites_need_the_same_end_token(base, data, tmp_path):
    sites = Sites(tmp_path, f"{TUNE} --sync average --sync-every 2 --steps 4", data=[data, data])
    other = with_other_end_token(base)
    with sites.launch(0, f"--model {base}") as north, sites.launch(1, f"--model {other}") as south:
        # Whichever describes its model second is refused. The first may go on waiting for a correction.
        north.wait_until(lambda: north.process.poll() is not None or south.process.poll() is not None)
        second = south if north.process.poll() is None else north
        assert "end token" in second.finish(expect=2).error


@pytest.mark.skipif(ON_GPUS, reason="each GPU has a base of its own")
def test_the_ranks_of_a_node_share_one_base_in_bf16(data, tmp_path):
    sizes = f"--model llama --layers 2 --width 512 --heads 4 --mlp-width 2048 --context {cases.CONTEXT}"
    tokenizer = cases.write_model(tmp_path / "small", "llama")
    first = train(tmp_path / "first", f"{sizes} --tokenizer {tokenizer} --data {data} --steps 1 --optimizer sgd")
    run(f"export --checkpoint {first.path} --output {tmp_path}/base/")
    weights = sum(values.size for values in first.weights().values())
    arguments = f"--model {tmp_path}/base --data {data} {TUNE} --precision bf16 --steps 99999 --log-every 1"
    with Launch(f"train --out {tmp_path}/run {arguments}", 2) as job:
        metrics = tmp_path / "run/metrics.jsonl"
        job.wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
        maps = [Path(f"/proc/{pid}/maps").read_text() for pid in job.rank_pids().values()]
    shared = [set(re.findall(r"(\w+)-(\w+) r.-s \w+ \S+ (\d+)", text)) for text in maps]
    inodes = [[i for a, b, i in own if 2 <= (int(b, 16) - int(a, 16)) / weights < 2.1] for own in shared]
    assert inodes[0] == inodes[1] != []


def test_the_sample_of_a_run_opens_and_resumes(tmp_path):
    folder = shutil.copytree(SAMPLES / "documents-3", tmp_path / "sample")
    assert evaluate(folder / "run", folder / "train.jsonl", f"--base {folder}/base") == pytest.approx(6.2145, abs=1e-4)
    run("train --config run/config.toml --out run --data packed.h5 --base base --steps 4", cwd=folder)
    assert RunFolder(folder / "run").summary["steps"] == 4
