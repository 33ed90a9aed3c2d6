"""Chats against their models' templates, as Jinja renders them for transformers."""

import json
import time

import decoder_cases as cases
import pytest
from harness import BUILD, missing, need_module, run

KNOWN = ["smollm2", "qwen2", "qwen2_base", "qwen2_5", "qwen2_5_base", "qwen2_5_v2", "qwen3_instruct_2507"]
KNOWN += ["llama3", "llama3_1", "llama3_2", "plain", "defaulted"]
UNKNOWN = ["gemma", "mistral", "phi4", "smollm3", "qwen2_5_vl", "qwen3_thinking_2507", "llama3_1_v2"]
DEFAULT = "{% if not add_generation_prompt is defined %}{% set add_generation_prompt = false %}{% endif %}"
LLAMA = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
CHATS = [
    [("user", "the cat"), ("assistant", "sat")],
    [("system", " a mat\n"), ("user", "\xa0café \x1c"), ("assistant", "\n12 "), ("user", ""), ("assistant", "!")],
    [("user", "{{ a }}"), ("system", "on"), ("assistant", ""), ("assistant", "<think>a</think>"), ("user", "'\"\\n")],
]


def template_of(name):
    folder = BUILD / "tools/trl/templates"
    if not folder.exists():
        missing("the chat templates of the package trl")
    own = {"plain": cases.CHATML, "defaulted": DEFAULT + cases.CHATML}
    return own.get(name) or (folder / f"{name}.jinja").read_text()


def write_model(folder, template):
    """Returns its tokenizer."""
    cases.write_model(folder / "model", "llama-biased", max_position_embeddings=512)
    tokenizer = need_module("tokenizers").Tokenizer.from_file(f"{folder}/model/tokenizer.json")
    tokenizer.add_special_tokens(LLAMA)
    tokenizer.save(f"{folder}/model/tokenizer.json")
    settings = {"bos_token": LLAMA[0], "eos_token": {"content": cases.SPECIAL[0]}, "chat_template": template}
    (folder / "model/tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer


def render(template, messages, asks=False):
    jinja = need_module("jinja2.sandbox").ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    return jinja.from_string(template).render(
        messages=messages, add_generation_prompt=asks, bos_token=LLAMA[0], tools=None, strftime_now=time.strftime
    )


def write_chats(folder):
    chats = [[{"role": role, "content": content} for role, content in chat] for chat in CHATS]
    cases.write_jsonl(folder / "chats.jsonl", [{"messages": chat} for chat in chats])
    return chats


def assert_asks_alike(folder, template, tokenizer):
    """Other tokens in the prompt would give another answer."""
    question = [{"role": "user", "content": "the cat"}]
    text = render(template, question, asks=True)
    cases.write_jsonl(folder / "prompts.jsonl", [{"messages": question}, {"prompt": text}])
    run("generate --checkpoint model --data prompts.jsonl --output answers.jsonl --max-tokens 8", cwd=folder)
    first, second = (json.loads(line)["tokens"] for line in (folder / "answers.jsonl").read_text().splitlines())
    answer = json.loads(
        run("generate --checkpoint model --prompt 'the cat' --chat --max-tokens 8 --json", cwd=folder).stdout
    )
    assert first == second == answer["tokens"] != []
    assert answer["prompt_tokens"] == len(tokenizer.encode(text).ids)


@pytest.mark.parametrize("name", KNOWN)
def test_a_known_template_gives_its_tokens_and_the_answers_are_the_targets(tmp_path, name):
    template, chats = template_of(name), write_chats(tmp_path)
    tokenizer, is_llama = write_model(tmp_path, template), name.startswith("llama")
    samples = json.loads(run("tokenize --model model --data chats.jsonl --json", cwd=tmp_path).stdout)["samples"]
    for chat, sample in zip(chats, samples, strict=True):
        assert sample["tokens"] == tokenizer.encode(render(template, chat)).ids
        targets = [token for token, counts in zip(sample["tokens"], sample["targets"], strict=True) if counts]
        answers = [message["content"] for message in chat if message["role"] == "assistant"]
        expected = [f"{answer.strip()}<|eot_id|>" if is_llama else f"{answer}<|im_end|>" for answer in answers]
        assert tokenizer.decode(targets, skip_special_tokens=False) == "".join(expected)
    assert_asks_alike(tmp_path, template, tokenizer)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_v2"])
def test_a_template_that_rewrites_answers_serves_only_for_asking(tmp_path, name):
    write_chats(tmp_path)
    assert_asks_alike(tmp_path, template_of(name), write_model(tmp_path, template_of(name)))
    assert "rewrites the assistant" in run("tokenize --model model --data chats.jsonl", cwd=tmp_path, expect=2).error


@pytest.mark.parametrize("name", [*UNKNOWN, "changed"])
def test_any_other_template_is_refused_with_a_way_out(tmp_path, name):
    write_chats(tmp_path)
    write_model(tmp_path, cases.CHATML.replace("'\\n' +", "': ' +") if name == "changed" else template_of(name))
    error = run("tokenize --model model --data chats.jsonl", cwd=tmp_path, expect=2).error
    assert "is not known to render" in error and "apply_chat_template" in error
