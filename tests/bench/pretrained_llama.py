#!/usr/bin/env python3
"""Compares `eval`, `generate` and the exports with transformers, PEFT and llama.cpp.

It takes SmolLM2-135M-Instruct, distilgpt2, and the tests' small models of each family, and fails if a result differs.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import workloads
from huggingface_hub import snapshot_download
from peft import PeftModel
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import BENCH, execute

sys.path.append(str(BENCH.parent / "e2e"))
import decoder_cases

FILES = ["*.json", "merges.txt", "model.safetensors"]
QUESTION, PROMPT, NEW_TOKENS = "Who was Job?", "In the beginning", 40


def make_documents():
    verses = [line.strip().split(" ", 1)[1] for line in workloads.bible().decode().splitlines()[3:15]]
    chat = [{"role": ("user", "assistant")[i % 2], "content": verse} for i, verse in enumerate(verses)]
    return {
        "text": [{"text": " ".join(verses[: 1 + 3 * i])} for i in range(4)],
        "completion": [{"prompt": f"Verse {i + 1}:", "completion": f" {verse}"} for i, verse in enumerate(verses)],
        "messages": [{"messages": chat[:4]}, {"messages": [{"role": "system", "content": "Recite."}, *chat[4:6]]}],
    }


def labelled(document, folder):
    """Its tokens and labels. Only the rendering is that of transformers, whose tokenizer drops the Digits step."""
    auto, tokenizer = AutoTokenizer.from_pretrained(folder), Tokenizer.from_file(f"{folder}/tokenizer.json")
    if "messages" not in document:
        return decoder_cases.labelled(document, tokenizer, auto.eos_token_id)

    def tokens_of(messages, **options):
        return tokenizer.encode(auto.apply_chat_template(messages, tokenize=False, **options)).ids

    messages = document["messages"]
    tokens = tokens_of(messages)
    labels = [-100] * len(tokens)
    for i in (i for i, message in enumerate(messages) if message["role"] == "assistant"):
        turn = slice(len(tokens_of(messages[:i], add_generation_prompt=True)), len(tokens_of(messages[: i + 1])) - 1)
        labels[turn] = tokens[turn]
    return tokens, labels


@torch.no_grad()
def loss_of(model, samples):
    counts = [sum(label >= 0 for label in labels[1:]) for _, labels in samples]
    losses = [model(torch.tensor([x]), labels=torch.tensor([y])).loss.item() for x, y in samples]
    return np.average(losses, weights=counts)


def greedy(model, tokens):
    """Without the stop token."""
    inputs = torch.tensor([tokens])
    new = model.generate(inputs, attention_mask=torch.ones_like(inputs), max_new_tokens=NEW_TOKENS, do_sample=False)
    new = new[0, len(tokens) :].tolist()
    return new[:-1] if new[-1] in np.atleast_1d(model.generation_config.eos_token_id) else new


class Comparison:
    def __init__(self, options, scratch):
        self.options, self.scratch = options, scratch

    def call(self, *arguments):
        return json.loads(execute([self.options.codistill, *arguments, "--json"]).stdout)

    def generate(self, checkpoint, *more):
        return self.call("generate", "--checkpoint", checkpoint, "--max-tokens", NEW_TOKENS, *more)

    def export(self, checkpoint, name, *more):
        self.call("export", "--checkpoint", checkpoint, "--output", f"{self.scratch}/{name}", *more)
        return self.scratch / name

    def with_transformers(self, title, checkpoint, model, folder, documents):
        for form, lines in documents.items():
            data = decoder_cases.write_jsonl(self.scratch / f"{form}.jsonl", lines)
            loss = self.call("eval", "--checkpoint", checkpoint, "--data", data)["loss"]
            expected = loss_of(model, [labelled(line, folder) for line in lines])
            print(f"{title}, {form}: the loss is {loss:.6f}, and differs by {abs(loss - expected):.1e}.")
            assert abs(loss - expected) < 1e-4
        auto = AutoTokenizer.from_pretrained(folder)
        prompts = {(PROMPT,): auto(PROMPT)["input_ids"]}
        if "messages" in documents:
            chat = auto.apply_chat_template([{"role": "user", "content": QUESTION}], add_generation_prompt=True)
            prompts[QUESTION, "--chat"] = chat["input_ids"]
        for words, tokens in prompts.items():
            found, expected = self.generate(checkpoint, "--prompt", *words), greedy(model, tokens)
            assert (found["tokens"], found["text"]) == (expected, auto.decode(expected)), (found, expected)
            print(f"{title} generates the same: {found['text']!r}")

    def with_llama_cpp(self, title, checkpoint, tokens=NEW_TOKENS, chat=False):
        command = [self.options.llama_cpp, "--model", self.export(checkpoint, "model.gguf"), "--temp", 0, "-n", tokens]
        command += ["--no-display-prompt", "--flash-attn", "off", "-ctk", "f32", "-ctv", "f32", "--threads", 2]
        command += ["--prompt", QUESTION, "--jinja", "--single-turn"] if chat else ["--prompt", PROMPT, "-no-cnv"]
        text = execute(command, errors="replace").stdout.replace("[end of text]", "").strip()
        words = ["--prompt", QUESTION, "--chat"] if chat else ["--prompt", PROMPT]
        expected = self.call("generate", "--checkpoint", checkpoint, "--max-tokens", tokens, *words)["text"]
        assert text == expected.strip(), (title, text, expected)
        print(f"{title} generates the same in llama.cpp: {text!r}")

    def pretrained(self, name, documents):
        folder, run = snapshot_download(name, allow_patterns=FILES, ignore_patterns="onnx/*"), self.scratch / "run"

        def load(path):
            return AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32).eval()

        self.with_transformers(name, folder, load(folder), folder, documents)
        data = decoder_cases.write_jsonl(self.scratch / "all.jsonl", itertools.chain(*documents.values()))
        self.call("train", "--model", folder, "--data", data, "--lora", 8, "--steps", 8, "--out", run)
        merged, adapter = self.export(run, "merged/"), self.export(run, "adapter/", "--adapter")
        self.with_transformers("The merged export", run, load(merged), merged, documents)
        self.with_transformers("The adapter", run, PeftModel.from_pretrained(load(folder), adapter), folder, documents)
        for chat in {False, "messages" in documents}:
            self.with_llama_cpp("The GGUF export", run, chat=chat)

    def small(self, name):
        """A random model's text shows a wrong order of rows or a lost setting at once."""
        folder = decoder_cases.write_model(self.scratch / name, name)
        exported = self.export(folder, f"{name}-exported/")
        model = AutoModelForCausalLM.from_pretrained(exported).eval()
        tokens = AutoTokenizer.from_pretrained(exported)(PROMPT)["input_ids"]
        assert self.generate(folder, "--prompt", PROMPT)["tokens"] == greedy(model, tokens), name
        # llama.cpp has no window, so a file with one is for a short context.
        config = json.loads((folder / "config.json").read_text()) | {"sliding_window": 4096}
        (folder / "config.json").write_text(json.dumps(config))
        self.with_llama_cpp(name, folder, tokens=20)


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--llama-cpp", default="llama-completion", help="that program of llama.cpp")
    options, documents = parser.parse_args(), make_documents()
    with tempfile.TemporaryDirectory() as scratch:
        for name in decoder_cases.MODELS:
            Comparison(options, Path(scratch)).small(name)
    for name, forms in [("HuggingFaceTB/SmolLM2-135M-Instruct", documents), ("distilbert/distilgpt2", ["text"])]:
        with tempfile.TemporaryDirectory() as scratch:
            Comparison(options, Path(scratch)).pretrained(name, {form: documents[form] for form in forms})


if __name__ == "__main__":
    main()
