"""`generate`: sampling, stopping, streaming and files of prompts. test_decoder_reference.py checks greedy tokens."""

import json
import shlex

import decoder_cases as cases
import numpy as np
import pytest
from harness import need_module, run, train
from texts import GPT2, next_token_logits, write_text


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cases.write_model(tmp_path_factory.mktemp("generate") / "model", "gpt2")


def answers(model, folder, prompts, more):
    data = cases.write_jsonl(folder / "prompts.jsonl", [{"prompt": prompt} for prompt in prompts])
    run(f"generate --checkpoint {model} --data {data} --output {folder}/answers.jsonl {more}")
    return [json.loads(line) for line in (folder / "answers.jsonl").read_text().splitlines()]


def answer(model, prompt, more=""):
    return json.loads(run(f"generate --checkpoint {model} --prompt {shlex.quote(prompt)} --json {more}").stdout)


@pytest.mark.parametrize(("top_k", "top_p"), [(0, 1), (4, 1), (0, 0.5), (6, 0.7)])
def test_tokens_are_drawn_with_their_probabilities(model, tmp_path, top_k, top_p):
    tokens, draws = (
        need_module("tokenizers").Tokenizer.from_file(f"{model}/tokenizer.json").encode(" the cat").ids,
        4000,
    )
    logits = next_token_logits(cases.make_weights("gpt2"), tokens, heads=4)[-1]
    order = np.argsort(-logits)[: top_k or None]
    shares = np.exp(logits[order] / 0.5) / np.exp(logits[order] / 0.5).sum()
    shares[np.cumsum(shares) - shares >= top_p] = 0
    expected = np.bincount(order, shares / shares.sum(), 320) * draws
    more = f"--max-tokens 1 --temperature 0.5 --top-p {top_p}" + f" --top-k {top_k}" * (top_k > 0)
    found = np.bincount(
        [[*line["tokens"], 0][0] for line in answers(model, tmp_path, [" the cat"] * draws, more)], None, 320
    )
    assert not found[3:][expected[3:] == 0].any()
    assert (abs(found - expected)[3:] <= 4 * np.sqrt(expected[3:]) + 3).all()


@pytest.mark.parametrize("name", ["gpt2", "qwen2", "mistral"])
def test_an_answer_depends_on_its_prompt_and_the_seed_and_not_on_its_batch(tmp_path, name):
    folder, prompts = cases.write_model(tmp_path / "model", name), ["the cat" * count for count in (9, 1, 4, 1, 14)]
    drawn = "--max-tokens 20 --temperature 1"
    together = answers(folder, tmp_path, prompts, f"{drawn} --seed 3")
    assert together == answers(folder, tmp_path, prompts, f"{drawn} --seed 3 --batch-size 2")
    assert together != answers(folder, tmp_path, prompts, f"{drawn} --seed 4")
    assert [line["line"] for line in together] == [1, 2, 3, 4, 5] and together[1]["text"] != together[3]["text"]
    greedy = answers(folder, tmp_path, prompts, "--max-tokens 20")
    assert greedy[2]["tokens"] == answer(folder, prompts[2], "--max-tokens 20")["tokens"]


def test_the_streamed_text_is_that_of_the_tokens(model):
    more = "--max-tokens 60 --temperature 3 --seed 1"
    result, tokenizer = (
        answer(model, "café", more),
        need_module("tokenizers").Tokenizer.from_file(f"{model}/tokenizer.json"),
    )
    assert result["text"] == tokenizer.decode(result["tokens"]) and result["tokens_per_second"] > 0
    streamed = run(f"generate --checkpoint {model} --prompt café {more}").stdout
    assert streamed == result["text"].replace("\r", "\n") + "\n"


def test_it_stops_at_the_models_stop_token_and_at_its_last_position(tmp_path):
    folder = cases.write_model(tmp_path / "model", "qwen3")
    free = answer(folder, " the" * 120)
    assert (len(free["tokens"]), free["finish_reason"]) == (9, "length")
    stop = free["tokens"][-1]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, stop]}))
    stopped = answer(folder, " the" * 120)
    assert (stopped["tokens"], stopped["finish_reason"]) == (free["tokens"][: free["tokens"].index(stop)], "stop")


def test_a_model_of_bytes_continues_what_it_has_learnt(tmp_path):
    folder = train(tmp_path / "run", f"{GPT2} --data {write_text(tmp_path / 'text.txt')} --steps 150 --lr 0.01")
    assert answer(folder.path, "the caf", "--max-tokens 3")["text"] == "é "


@pytest.mark.parametrize(
    ("more", "named"),
    [
        ("", "--prompt"),
        ("--prompt ''", "empty"),
        (f"--prompt '{' the' * 129}'", "128 positions"),
        ("--prompt a --top-k 5", "--temperature"),
        ("--prompt a --temperature 1 --top-p 2", "--top-p"),
        ("--data prompts.jsonl", "--output"),
        ("--data prompts.jsonl --output prompts.jsonl", "prompts.jsonl"),
    ],
)
def test_a_bad_request_is_refused(model, tmp_path, more, named):
    data = cases.write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": "the"}])
    assert named in run(f"generate --checkpoint {model} {more}", expect=2, cwd=tmp_path).error
    assert data.read_text() == '{"prompt": "the"}\n'
