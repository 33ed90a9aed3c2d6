#!/usr/bin/env python3
"""Times SmolLM2-135M-Instruct beside transformers and PEFT, and its tokenizer beside `tokenizers`.

Training takes 4 x 256 tokens a step with AdamW, in bf16 if the CPU has it. On two cores, we train on two ranks, and
PyTorch has two threads. Exits 1 if a target is missed.
"""

import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from huggingface_hub import snapshot_download
from workloads import HAS_BF16, execute, print_header, print_row, spread

FILES = ["*.json", "merges.txt", "model.safetensors"]
BATCH, CONTEXT, STEPS, NEW_TOKENS = 4, 256, 4, 128
PROMPT = "In the beginning God created the heaven and the earth. And"
TARGETS = {"full": 1.8, "lora": 2, "generate": 2.5}
# Autocast keeps float32 master weights, as we do. With weights in bfloat16, PyTorch needs less.
TRAINING = ["autocast", "compiled", "bfloat16"] if HAS_BF16 else ["float32", "compiled"]
PEERS = {"full": TRAINING, "lora": TRAINING, "generate": ["bfloat16", "float32"]}


def run_peer(job, mode, folder):
    """Prints the tokens a second, after one step to warm up."""
    import peft
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16 if mode == "bfloat16" else torch.float32)
    if job == "generate":
        prompt = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt")
        model.generate(**prompt, max_new_tokens=2)
        start = time.perf_counter()
        model.generate(**prompt, max_new_tokens=NEW_TOKENS, min_new_tokens=NEW_TOKENS, do_sample=False)
        return print(NEW_TOKENS / (time.perf_counter() - start))
    if job == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
    if mode == "compiled":
        model.compile()
    optimizer = torch.optim.AdamW([p for p in model.train().parameters() if p.requires_grad], 1e-4, fused=True)
    times = []
    for tokens in torch.randint(3, 49152, (STEPS, BATCH, CONTEXT)):
        times.append(time.perf_counter())
        with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BF16 and mode != "bfloat16"):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print((STEPS - 1) * BATCH * CONTEXT / (time.perf_counter() - times[1]))


def with_memory(command, scratch, cores):
    """What it prints, and the peak memory of its largest process in MB."""
    output = execute(["time", "--format", "%M", "--output", scratch / "peak", *command], cores).stdout
    return json.loads(output), int((scratch / "peak").read_text()) * 1024 / 1e6


def measure_ours(job, codistill, folder, scratch, cores):
    if job == "generate":
        # Reading the weights is the limit, so bf16 gains on any CPU.
        command = ["generate", "--checkpoint", folder, "--prompt", PROMPT, "--max-tokens", NEW_TOKENS]
        result, memory = with_memory([codistill, *command, "--precision", "bf16", "--json"], scratch, cores)
        assert len(result["tokens"]) == NEW_TOKENS
        return result["tokens_per_second"], memory
    with tempfile.TemporaryDirectory() as out:
        command = [*workloads.launcher(cores), codistill, "train", "--model", folder, "--out", out, "--json"]
        command += ["--data", scratch / "tokens.npy", "--precision", workloads.FASTEST_PRECISION]
        command += ["--context", CONTEXT, "--batch-size", BATCH, "--steps", STEPS, *["--lora", 8] * (job == "lora")]
        result, memory = with_memory(command, scratch, cores)
    return result["samples_per_second"] * CONTEXT, memory


def compare_models(options, folder, scratch, cores):
    np.save(scratch / "tokens.npy", np.random.default_rng(0).integers(3, 49152, 100_000))
    titles = ["Tokens/s", "Peak MB", "PyTorch in", "Its tokens/s", "Its peak MB", "Speed", "Memory"]
    print_header(f"Job, on {cores} of the cores", *titles)
    all_met = True
    for job in options.jobs:
        peers = {
            mode: partial(with_memory, [options.python, __file__, "peer", job, mode, folder], scratch, cores)
            for mode in PEERS[job]
            if mode in options.peers
        }
        measure = partial(measure_ours, job, options.codistill, folder, scratch, cores)
        results = workloads.in_turn(options.repeats, ours=measure, **peers)
        ours = results.pop("ours")
        for mode, theirs in results.items():
            speed, memory = np.median(ours, 0) / np.median(theirs, 0)
            cells = [spread(ours[:, 0]), f"{ours[:, 1].max():,.0f}", mode, spread(theirs[:, 0])]
            print_row(job, *cells, f"{theirs[:, 1].max():,.0f}", f"{speed:.2f}", f"{memory:.2f}")
            all_met &= speed >= TARGETS[job] and (job != "lora" or cores > 1 or memory <= 0.5)
    return all_met


def median_seconds(repeats, work, *arguments):
    return statistics.median(timeit.repeat(lambda: work(*arguments), number=1, repeat=repeats))


def compare_tokenizers(options, scratch):
    """Ours is the whole command. The library has its file loaded, and takes lines in one batch, its fastest way."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    from tokenizers import Tokenizer

    sources = sorted((workloads.BENCH.parents[1] / "lib").rglob("*.?pp"))
    texts = {"The Bible": workloads.bible(), "Source code": b"".join(path.read_bytes() for path in sources)}
    print_header("Tokenizer", "Text", "MB/s", "On two cores", "The library's, on one")
    all_met = True
    for name in "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2":
        file = Path(snapshot_download(name, allow_patterns="tokenizer.json"), "tokenizer.json")
        library = Tokenizer.from_file(str(file))
        for title, text in texts.items():
            (scratch / "text.txt").write_bytes(text)
            command = [options.codistill, "tokenize", "--tokenizer", file, "--data", scratch / "text.txt"]
            command += ["--output", scratch / "text.npy"]
            lines = text.decode().splitlines(keepends=True)
            ways = [(execute, command, 1), (execute, command, 2), (library.encode_batch_fast, lines)]
            speeds = [len(text) / 1e6 / median_seconds(options.repeats, *way) for way in ways]
            print_row(name.split("/")[1], title, *(f"{speed:.1f}" for speed in speeds))
            all_met &= speeds[0] >= speeds[2]
    return all_met


def main():
    if sys.argv[1:2] == ["peer"]:
        return run_peer(*sys.argv[2:])
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--jobs", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--cores", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    modes = sorted({mode for of_job in PEERS.values() for mode in of_job})
    parser.add_argument("--peers", nargs="+", choices=modes, default=modes, help="PyTorch's ways to compare with")
    parser.set_defaults(repeats=3)
    options = parser.parse_args()
    folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=FILES, ignore_patterns="onnx/*")
    with tempfile.TemporaryDirectory() as scratch:
        results = [compare_tokenizers(options, Path(scratch))]
        results += [compare_models(options, folder, Path(scratch), cores) for cores in options.cores]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
