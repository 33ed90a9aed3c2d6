"""Small random language models of each family as Hugging Face folders, documents for them, and runs to compare.

tests/bench/make_decoder_reference.py runs the same cases in transformers and PEFT.
"""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

CONTEXT, BATCH, STEPS, STRIDE = 96, 5, 4, 13
WORDS = ["the", "cat", "sat", "on", "a", "mat", "café", "12", "!"]
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>' + "
    "'\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
SIZES = {
    "vocab_size": 320,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MODELS = {
    # Its pad token occurs in every chat.
    "llama": {
        "tie_word_embeddings": True,
        "pad_token_id": 2,
        "rms_norm_eps": 1e-3,
        "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 64},
    },
    "llama-biased": {
        "attention_bias": True,
        "mlp_bias": True,
        "num_key_value_heads": None,
        "rope_theta": 300.0,
        "rope_scaling": {"type": "linear", "factor": 2.0},
    },
    "mistral": {"sliding_window": 9, "head_dim": 12, "num_key_value_heads": 1},
    "qwen2": {"use_sliding_window": True, "sliding_window": 35, "max_window_layers": 1, "vocab_size": 328},
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True},
    "gpt2": {"n_positions": 128, "resid_pdrop": 0.0, "attn_pdrop": 0.0, "embd_pdrop": 0.0},
}
SGD = "--optimizer sgd --lr 0.3 --momentum 0.5"
ADAMW = "--optimizer adamw --lr 0.003 --weight-decay 0.1 --clip-norm 0.5"
CASES = {name: {"model": name} for name in MODELS}
CASES |= {f"{name}-lora": {"model": name, "lora": True} for name in ["llama", "mistral", "qwen2", "qwen3", "gpt2"]}
CASES |= {
    "wider-teacher": {"model": "llama", "teacher": "qwen2"},
    "narrower-teacher": {"model": "qwen2", "teacher": "qwen3"},
    "labels": {"model": "llama-biased", "labels": True},
}


def spelling_of(byte):
    hidden = [*range(33), *range(127, 161), 173]
    return chr(256 + hidden.index(byte)) if byte in hidden else chr(byte)


def make_tokenizer(is_byte_level=True):
    """Its merges build each of the words letter by letter, with a space before it."""
    if is_byte_level:
        symbols = [spelling_of(byte) for byte in range(256)]
        words = ["".join(map(spelling_of, f" {word}".encode())) for word in WORDS[:7]]
        parts = {"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}}
        parts["decoder"] = parts["pre_tokenizer"]
    else:
        words = [f"▁{word}" for word in WORDS[:6]]
        symbols = [f"<0x{byte:02X}>" for byte in range(256)] + sorted(set("".join(words)))
        parts = {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}}
        spaces = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
        parts["decoder"] = {"type": "Sequence", "decoders": [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]}
        start, text = {"SpecialToken": {"id": SPECIAL[1], "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
        named = {SPECIAL[1]: {"id": SPECIAL[1], "ids": [1], "tokens": [SPECIAL[1]]}}
        steps = {"single": [start, text], "pair": [text, text], "special_tokens": named}
        parts["post_processor"] = {"type": "TemplateProcessing", **steps}
    merges = list(dict.fromkeys((word[:i], word[i]) for word in words for i in range(1, len(word))))
    tokens = [*SPECIAL, *symbols, *map("".join, merges)]
    flags = {"special": True, "single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    vocabulary = {token: i for i, token in enumerate(tokens)}
    return {
        "added_tokens": [{"id": i, "content": token, **flags} for i, token in enumerate(SPECIAL)],
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "byte_fallback": not is_byte_level},
        **parts,
    }


def config_of(name):
    config = {"model_type": name.split("-")[0], "bos_token_id": 1, "eos_token_id": 0, **SIZES, **MODELS[name]}
    if name == "gpt2":
        del config["intermediate_size"], config["num_key_value_heads"]
    return config


def linear_layers(name):
    """(out, in) for each."""
    config = config_of(name)
    width, heads = config["hidden_size"], config["num_attention_heads"]
    if name == "gpt2":
        block = {"attn.c_attn": (3, 1), "attn.c_proj": (1, 1), "mlp.c_fc": (4, 1), "mlp.c_proj": (1, 4)}
        return {f"transformer.h.{i}.{key}": (a * width, b * width) for i in (0, 1) for key, (a, b) in block.items()}
    size, inner = config.get("head_dim", width // heads), config["intermediate_size"]
    shared = (config["num_key_value_heads"] or heads) * size
    block = {"self_attn.q": (heads * size, width), "self_attn.k": (shared, width), "self_attn.v": (shared, width)}
    block |= {"self_attn.o": (width, heads * size), "mlp.gate": (inner, width), "mlp.up": (inner, width)}
    block["mlp.down"] = (width, inner)
    return {f"model.layers.{i}.{key}_proj": shape for i in (0, 1) for key, shape in block.items()}


def make_weights(name, seed=0):
    config, draws = config_of(name), np.random.default_rng(seed)
    table, width = (config["vocab_size"], config["hidden_size"]), (config["hidden_size"],)
    if name == "gpt2":
        shapes = {"transformer.wte.weight": table, "transformer.wpe.weight": (128, *width)}
        norms = ["ln_f", *(f"h.{i}.ln_{j}" for i in (0, 1) for j in (1, 2))]
        shapes |= {f"transformer.{norm}.{part}": width for norm in norms for part in ("weight", "bias")}
    else:
        shapes = {"model.embed_tokens.weight": table, "model.norm.weight": width}
        shapes |= {} if config.get("tie_word_embeddings") else {"lm_head.weight": table}
        for layer in "model.layers.0", "model.layers.1":
            shapes |= {f"{layer}.{norm}_layernorm.weight": width for norm in ("input", "post_attention")}
            shapes |= {f"{layer}.self_attn.{part}_norm.weight": (16,) for part in "qk" * (name == "qwen3")}
    for layer, shape in linear_layers(name).items():
        shapes[f"{layer}.weight"] = shape[::-1] if name == "gpt2" else shape
        if name in ("gpt2", "llama-biased") or (name == "qwen2" and layer[-7:] in (".q_proj", ".k_proj", ".v_proj")):
            shapes[f"{layer}.bias"] = shape[:1]
    return {
        key: draws.normal(len(shape) == 1 and key.endswith("weight"), 0.2, shape).astype("f4")
        for key, shape in shapes.items()
    }


def write_model(folder, name, seed=0, **changes):
    """The plain llama is in shards, and mistral has BPE with byte fallback and a start token."""
    folder = Path(folder)
    folder.mkdir()
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": SPECIAL[0], "chat_template": CHATML}
    files = {"config": config_of(name) | changes, "tokenizer": make_tokenizer(name != "mistral")}
    files["tokenizer_config"] = settings
    weights = make_weights(name, seed)
    holders = {key: f"model-0000{i % 3 + 1}-of-00003" if name == "llama" else "model" for i, key in enumerate(weights)}
    for shard in set(holders.values()):
        own = {key: weights[key] for key in weights if holders[key] == shard}
        save_file(own, folder / f"{shard}.safetensors", {"format": "pt"})
    if name == "llama":
        weight_map = {key: f"{shard}.safetensors" for key, shard in holders.items()}
        files["model.safetensors.index"] = {"metadata": {}, "weight_map": weight_map}
    for stem, content in files.items():
        (folder / f"{stem}.json").write_text(json.dumps(content))
    return folder


def make_adapters(name):
    draws, adapters = np.random.default_rng(1), {}
    for layer, (outputs, inputs) in linear_layers(name).items():
        adapters[f"{layer}.lora_A.weight"] = draws.normal(0, 0.1, (3, inputs)).astype("f4")
        adapters[f"{layer}.lora_B.weight"] = draws.normal(0, 0.1, (outputs, 3)).astype("f4")
    return adapters


def write_adapter(folder, name, **changes):
    folder.mkdir()
    tensors = {f"base_model.model.{key}": values for key, values in make_adapters(name).items()}
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    config = {"peft_type": "LORA", "r": 3, "lora_alpha": 5, "target_modules": "all-linear", "task_type": "CAUSAL_LM"}
    (folder / "adapter_config.json").write_text(json.dumps(config | {"fan_in_fan_out": name == "gpt2"} | changes))
    return folder


def make_documents(count=17, seed=0):
    """All three forms, of unequal lengths. One text is longer than the context, and one chat has no target."""
    draws = np.random.default_rng(seed)

    def words(most):
        return " ".join(draws.choice(WORDS, draws.integers(1, most)))

    def chat(turns):
        return {"messages": [{"role": ("user", "assistant")[i % 2], "content": words(3)} for i in range(turns)]}

    forms = [
        lambda: {"text": words(25)},
        lambda: {"prompt": words(12), "completion": " " + words(8)},
        lambda: chat(2 * draws.integers(1, 3)),
    ]
    documents = [forms[i % 3]() for i in range(count - 2)]
    documents.insert(3, {"text": " ".join(draws.choice(WORDS, 100))})
    documents.insert(7, chat(1))
    return documents


def write_jsonl(path, documents):
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


def labelled(document, tokenizer, end=0):
    """A document's tokens, and its labels as transformers takes them. The tokenizer is that library's."""
    if "text" in document:
        tokens = [*tokenizer.encode(document["text"]).ids, end]
        return tokens, list(tokens)
    if "prompt" in document:
        prompt = tokenizer.encode(document["prompt"]).ids
        answer = [*tokenizer.encode(document["completion"], add_special_tokens=False).ids, end]
        return prompt + answer, [-100] * len(prompt) + answer
    text, answers = "", []
    for message in document["messages"]:
        text += f"<|im_start|>{message['role']}\n"
        answer = f"{message['content']}<|im_end|>"
        answers += range(len(text), len(text) + len(answer)) if message["role"] == "assistant" else []
        text += answer + "\n"
    encoded = tokenizer.encode(text, add_special_tokens=False)
    labels = [
        token if end - 1 in answers else -100 for token, (_, end) in zip(encoded.ids, encoded.offsets, strict=True)
    ]
    return encoded.ids, labels


def make_labelled_tokens():
    draws = np.random.default_rng(2)
    tokens = draws.integers(0, 300, 9 * CONTEXT + 20)
    return tokens, np.where(draws.random(len(tokens)) < 0.4, -100, tokens)


def samples_of(tokens, labels):
    """Pieces of the context, each of which begins with the last token of the one before."""
    cuts = [*range(0, len(tokens) - 1, CONTEXT), len(tokens) - 1]
    return [(tokens[first : last + 1], labels[first : last + 1]) for first, last in pairwise(cuts)]


def write_case(folder, name):
    """Returns the arguments of `train`."""
    case = CASES[name]
    data = write_jsonl(folder / "train.jsonl", make_documents())
    if case.get("labels"):
        data = folder / "tokens.npy"
        for path, values in zip([data, folder / "labels.npy"], make_labelled_tokens(), strict=True):
            np.save(path, values)
    arguments = f"--model {write_model(folder / 'model', case['model'])} --data {data} --context {CONTEXT}"
    arguments += f" --batch-size {BATCH} --steps {STEPS} --no-shuffle --schedule constant --log-every 1"
    if "teacher" in case:
        arguments += f" --teacher {write_model(folder / 'teacher', case['teacher'], seed=3)} --temperature 2"
    if case.get("lora"):
        adapter = write_adapter(folder / "adapter", case["model"])
        return f"{arguments} {ADAMW} --lora 3 --lora-alpha 5 --init-from {adapter}"
    return f"{arguments} {SGD}"


def some_changes(name, weights):
    """Some of the changes of all trained tensors, side by side."""
    model = CASES[name]["model"]
    first = make_adapters(model) if CASES[name].get("lora") else make_weights(model)
    assert set(weights) == set(first)
    return np.concatenate([(weights[key] - first[key]).ravel() for key in sorted(first)])[::STRIDE]
