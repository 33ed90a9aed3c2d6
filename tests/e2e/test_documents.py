"""JSONL documents: as users save them, as `pack` stores them, and with the options of `train`."""

import gzip
import json
import shutil

import decoder_cases as cases
import h5py
import numpy as np
import pytest
from harness import SAMPLES, need_module, run, train, write_h5
from resuming import assert_resumes_to_the_same_bits

DOCUMENTS = cases.make_documents()
SHORT = f"--context {cases.CONTEXT} --batch-size 5 --steps 5 --lr 0.01"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cases.write_model(tmp_path_factory.mktemp("documents") / "model", "llama")


@pytest.fixture
def data(tmp_path):
    return cases.write_jsonl(tmp_path / "train.jsonl", DOCUMENTS)


def evaluate(model, data, more=""):
    return json.loads(run(f"eval --checkpoint {model} --data {data} --json {more}").stdout)["loss"]


def test_each_form_has_its_tokens_and_targets(model, data, tmp_path):
    tokenizer = need_module("tokenizers").Tokenizer.from_file(f"{model}/tokenizer.json")
    run(f"pack {data} --model {model} --output {tmp_path}/packed.h5")
    expected = [cases.labelled(document, tokenizer) for document in DOCUMENTS]
    with h5py.File(tmp_path / "packed.h5") as file:
        tokens, mask = (np.split(file[name][:], file["offsets"][1:-1]) for name in ("tokens", "loss_mask"))
    assert [piece.tolist() for piece in tokens] == [piece for piece, _ in expected]
    assert [piece[1:].tolist() for piece in mask] == [[label >= 0 for label in labels[1:]] for _, labels in expected]
    one = cases.write_jsonl(tmp_path / "one.jsonl", [{"prompt": "the cat", "completion": " sat"}])
    assert "the cat[[ sat<|endoftext|>]]" in run(f"tokenize --model {model} --data {one}").stdout


def test_a_file_as_users_save_it_gives_the_clean_result(model, data, tmp_path):
    lines = [json.dumps(document, ensure_ascii=False) for document in DOCUMENTS]
    others = {"id": 7, "text": None, "messages": None, "prompt": None, "completion": None}
    text = "\n".join(lines)
    saved = {
        "windows.jsonl": "\r\n".join(lines).encode("utf-8-sig"),
        "wide.JSONL": text.encode("utf-16"),
        "blank.ndjson": ("\n \n" + "\n\n".join(lines) + "\n\n").encode(),
        "columns.json": "\n".join(json.dumps(others | document) for document in DOCUMENTS).encode(),
        "capitals.jsonl": text.replace('"text"', '"Text"').replace('"user"', '"USER"').encode(),
        "small.jsonl.gz": gzip.compress(text.encode()),
    }
    expected = evaluate(model, data)
    for name, content in saved.items():
        (tmp_path / name).write_bytes(content)
        assert evaluate(model, tmp_path / name) == expected, name


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('{"text": "the cat"', "not valid JSON"),
        ('{"text": "\\ud83d"}', "not valid JSON"),
        ('["the cat"]', "must be an object"),
        ('{"text": 12}', "must be a string"),
        ('{"prompt": "the"}', 'no "completion"'),
        ('{"question": "the", "answer": "cat"}', "question"),
        ('{"text": "a", "prompt": "the", "completion": "cat"}', "either"),
        ('{"messages": []}', "not empty"),
        ('{"messages": [{"role": "human", "content": "a"}]}', "human"),
        ('{"messages": [{"role": "user", "content": "a"}], "tools": [{}]}', "tools"),
        (json.dumps({"prompt": " the" * 99, "completion": " cat"}), "--context"),
        ('{"text": "a", "deep": ' + "[" * 99 + "]" * 99 + "}", "limit"),
    ],
)
def test_a_bad_line_is_one_error_with_its_number(model, tmp_path, line, named):
    (tmp_path / "bad.jsonl").write_text(f'{{"text": "the cat"}}\n\n{line}\n{{"text": "sat"}}\n')
    ranks = 2 if named == "--context" else None
    error = run(f"train --model {model} --data bad.jsonl --out run {SHORT}", ranks, expect=2, cwd=tmp_path).error
    assert "bad.jsonl line 3" in error and named in error


def test_lines_are_counted_across_blocks(model, tmp_path):
    (tmp_path / "long.jsonl").write_text('{"text": "the cat sat on a mat"}\n' * 99_999 + "{\n" + "}\n" * 999_999)
    threads = {"OMP_NUM_THREADS": "3"}
    assert "line 100000" in run(f"tokenize --model {model} --data {tmp_path}/long.jsonl", expect=2, env=threads).error


def test_a_set_without_a_target_is_refused(model, tmp_path):
    questions = cases.write_jsonl(tmp_path / "questions.jsonl", [DOCUMENTS[7]] * 3)
    masked = write_h5(tmp_path / "masked.h5", tokens=np.arange(200), loss_mask=np.zeros(200, bool))
    for data in questions, masked:
        assert "has no target" in run(f"train --model {model} --data {data} --out {tmp_path}/run", expect=2).error


def test_a_step_without_a_target_logs_no_loss(model, tmp_path):
    data = cases.write_jsonl(tmp_path / "train.jsonl", [DOCUMENTS[7], DOCUMENTS[0]])
    folder = train(
        tmp_path / "run", f"--model {model} --data {data} --batch-size 1 --no-shuffle --steps 3 --log-every 1"
    )
    assert [line["train_loss"] is None for line in folder.metrics] == [True, False, True]


def test_a_mask_chooses_the_targets_as_labels_do(model, tmp_path):
    tokens, labels = cases.make_labelled_tokens()
    arrays = [{"labels": labels}, {"loss_mask": labels >= 0}, {}]
    losses = [evaluate(model, write_h5(tmp_path / "set.h5", tokens=tokens, **more)) for more in arrays]
    assert losses[0] == losses[1] != losses[2]
    for name, more in {"all": {}, "some": {"labels": labels}}.items():
        data = write_h5(tmp_path / "set.h5", tokens=tokens, **more)
        run(f"predict --checkpoint {model} --data {data} --output {tmp_path}/{name}.csv")
    assert (tmp_path / "all.csv").read_text() == (tmp_path / "some.csv").read_text()
    shifted = write_h5(tmp_path / "set.h5", tokens=tokens, labels=np.roll(labels, -1))
    assert "labels" in run(f"eval --checkpoint {model} --data {shifted}", expect=2).error


def test_packed_split_and_streamed_documents_train_alike(model, data, tmp_path):
    (tmp_path / "parts").mkdir()
    cases.write_jsonl(tmp_path / "parts/1.jsonl", DOCUMENTS[:6])
    cases.write_jsonl(tmp_path / "parts/2.jsonl", DOCUMENTS[6:])
    run(f"pack {data} --model {model} --output {tmp_path}/packed.h5")
    sources = [data, tmp_path / "packed.h5", tmp_path / "parts", f"{data} --data-memory 1kB"]
    runs = [train(tmp_path / str(i), f"--model {model} --data {source} {SHORT}", 2) for i, source in enumerate(sources)]
    assert len({folder.hashes[0] for folder in runs}) == 1
    other = cases.write_model(tmp_path / "other", "mistral")
    assert "another tokenizer" in run(f"eval --checkpoint {other} --data {tmp_path}/packed.h5", expect=2).error


def test_a_text_is_read_with_the_tokenizer_of_the_model(model, tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat on a café " * 60)
    run(f"tokenize --model {model} --data text.txt --output text.npy", cwd=tmp_path)
    run(f"pack text.txt --model {model} --output text.h5", cwd=tmp_path)
    assert len(np.load(tmp_path / "text.npy")) == 363
    assert len({evaluate(model, tmp_path / name) for name in ("text.txt", "text.npy", "text.h5")}) == 1


@pytest.mark.parametrize("name", ["llama --kv-heads 1 --mlp-width 24", "gpt2 --dropout 0.2"])
def test_a_new_model_learns_alike_on_any_ranks(model, data, tmp_path, name):
    arguments = f"--model {name} --layers 1 --width 16 --heads 2 --tokenizer {model} --data {data} {SHORT}"
    arguments += " --optimizer sgd --validation-fraction 0.2"
    alone, shared = train(tmp_path / "alone", arguments), train(tmp_path / "shared", f"{arguments} --accumulate 2", 3)
    for key, values in alone.weights().items():
        np.testing.assert_allclose(shared.weights()[key], values, atol=1e-6)
    assert evaluate(alone.path, data) < np.log(283)


@pytest.mark.parametrize("teams", ["--teams 1", "--distill logit", "--sync diloco --sync-every 2 --split-data"])
def test_a_run_resumes_to_the_same_bits(model, data, tmp_path, teams):
    assert_resumes_to_the_same_bits(tmp_path / "run", f"--model {model} --data {data} {SHORT} {teams}", 2, [3])


def test_a_changed_document_does_not_resume(model, data, tmp_path):
    arguments = f"--model {model} --data {data} --context {cases.CONTEXT} --schedule constant"
    train(tmp_path / "run", f"{arguments} --steps 1")
    data.write_text(data.read_text().replace("cat", "mat", 1))
    assert "train.jsonl" in run(f"train --out {tmp_path}/run {arguments} --steps 2", expect=2).error


def test_predict_gives_the_log_probability_of_each_completion(model, tmp_path):
    pairs = [{"prompt": "the", "completion": " cat" * count} for count in (1, 5, 2)]
    data = cases.write_jsonl(tmp_path / "pairs.jsonl", pairs)
    run(f"predict --checkpoint {model} --data {data} --output {tmp_path}/scores.csv", 2)
    scores = np.loadtxt(tmp_path / "scores.csv", skiprows=1)
    assert len(scores) == 3 and -scores.sum() / 11 == pytest.approx(evaluate(model, data), abs=1e-5)


def test_a_teacher_needs_the_students_tokenizer_and_lends_it_to_a_new_one(model, data, tmp_path):
    other, common = cases.write_model(tmp_path / "other", "mistral"), f"--data {data} {SHORT} --teacher {model}"
    assert "tokenizer" in run(f"train --model {other} {common} --out {tmp_path}/refused", expect=2).error
    student = train(tmp_path / "student", f"--model llama --layers 1 --width 16 --heads 2 {common}")
    run(f"export --checkpoint {student.path} --output {tmp_path}/served/")
    for name in "tokenizer.json", "tokenizer_config.json":
        assert (tmp_path / "served" / name).read_bytes() == (model / name).read_bytes()
    assert json.loads((tmp_path / "served/generation_config.json").read_text())["eos_token_id"] == [0, 2]
    assert evaluate(tmp_path / "served", data) == evaluate(student.path, data)


@pytest.mark.parametrize(
    "setting",
    [
        {"hidden_act": "gelu"},
        {"attention_dropout": 0.1},
        {"partial_rotary_factor": 0.5},
        {"quantization_config": {"bits": 4}},
        {"rope_scaling": {"rope_type": "yarn", "factor": 4}},
        {"num_key_value_heads": 3},
        {"model_type": "gemma"},
    ],
)
def test_a_setting_that_is_not_computed_is_refused_by_name(data, tmp_path, setting):
    folder = cases.write_model(tmp_path / "model", "qwen3", **setting)
    named = {"rope_scaling": "yarn", "num_key_value_heads": "heads"}.get(*[*setting] * 2)
    assert named in run(f"train --model {folder} --data {data} --out {tmp_path}/run", expect=2).error


def test_a_missing_shard_is_named(model, data, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    (folder / "model-00002-of-00003.safetensors").unlink()
    assert "model-00002-of-00003" in run(f"eval --checkpoint {folder} --data {data}", expect=2).error


def test_the_sample_of_packed_tokens_is_read_as_its_source():
    sample = SAMPLES / "documents-3"
    assert evaluate(sample / "base", sample / "packed.h5") == evaluate(sample / "base", sample / "train.jsonl")
