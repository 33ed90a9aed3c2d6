#!/usr/bin/python3
"""Trains on Fashion-MNIST with codistill and with PyTorch in turn, and prints samples a second.

Both get float32, Adam, the data in memory and the same cores or GPU. Neither figure counts start-up or evaluation.
"""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from workloads import BENCH, WORKLOADS, execute, in_turn, print_header, print_row, rate, spread


def pytorch_rate(command, cores):
    return json.loads(execute(command, cores).stdout)["samples_per_second"]


def distributed_rate(python, arguments):
    with tempfile.TemporaryDirectory() as folder:
        # A file as the meeting place, and gloo on loopback: nothing listens on the network.
        script = [python, BENCH / "torch_train.py", *arguments, "--rendezvous", f"{folder}/store"]
        both = 'export WORLD_SIZE=2 GLOO_SOCKET_IFNAME=lo; RANK=1 "$@" & RANK=0 "$@" && wait $!'
        return pytorch_rate(["sh", "-c", both, "sh", *script], 2)


def gemms_alone(executable, arguments):
    """The samples a second that the gemms alone would allow, and their share of the step."""
    summary, seconds = workloads.time_part("gemm", executable, arguments)
    limit = summary["teams"][0]["samples"] / seconds
    return limit, summary["samples_per_second"] / limit


def compare(options, scratch, cores):
    """Cores are 1 or 2, or None for a GPU."""
    extra = {1: ["Gemms alone", "Their share"], 2: [], None: []}[cores]
    print_header("Model, batch", "codistill", "PyTorch", "Ratio of each pair", "PyTorch's best set-up", *extra)
    for name in options.workloads:
        # A GPU's first step loads libraries for as long as thousands of later ones take.
        workload = WORKLOADS[name] if cores else replace(WORKLOADS[name], steps=20 * WORKLOADS[name].steps)
        arguments = workload.arguments(scratch)
        script = [options.python, BENCH / "torch_train.py", "--device", options.device, *arguments]
        measures = {
            "ours": partial(rate, options.codistill, arguments, cores or 1, pinned=cores is not None),
            "eager": partial(pytorch_rate, [*script, "--threads", cores or 1], cores),
        }
        if "compiled" in options.peers:
            measures["compiled"] = partial(pytorch_rate, [*script, "--threads", cores or 1, "--compile"], cores)
        times_gemms = cores == 1 and isinstance(workload, workloads.Workload)
        if times_gemms:
            measures["gemms"] = partial(gemms_alone, options.codistill, arguments)
        if cores == 2 and "processes" in options.peers:
            measures["processes"] = partial(distributed_rate, options.python, arguments)
        results = in_turn(options.repeats, **measures)

        best = max(results.keys() & {"eager", "compiled", "processes"}, key=lambda way: np.median(results[way]))
        cells = [spread(results["ours"]), spread(results[best]), spread(results["ours"] / results[best], ".2f"), best]
        if times_gemms:
            limit, share = np.median(results["gemms"], axis=0)
            cells += [f"{limit:,.0f}", f"{share:.0%}"]
        print_row(WORKLOADS[name], *cells)


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--cores", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    peers = ["compiled", "processes"]
    parser.add_argument(
        "--peers", nargs="*", choices=peers, default=peers, help="PyTorch's set-ups beside the eager one"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="PyTorch's; codistill's is built in")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    usual = ["default", "huge", "cnn", "resnet18", "gpt2"] if on_gpu else [name for name in WORKLOADS if name != "huge"]
    options.workloads = options.workloads or usual
    with tempfile.TemporaryDirectory() as scratch:
        if on_gpu and not options.data.exists():
            print(f"There is no {options.data}, so the data is random, in the shape of Fashion-MNIST.")
            workloads.write_random_images(Path(scratch))
        else:
            workloads.write_fashion_mnist(options.data, Path(scratch))
        workloads.write_other_data(Path(scratch))
        for cores in options.cores if options.device == "cpu" else [None]:
            compare(options, Path(scratch), cores)


if __name__ == "__main__":
    main()
