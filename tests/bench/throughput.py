#!/usr/bin/python3
"""Trains on Fashion-MNIST with codistill and with PyTorch in turn, and prints samples a second.

Both get the same precision, Adam, the data in memory and the same cores or GPU.
Neither figure counts start-up or evaluation.
"""

import json
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from workloads import BENCH, WORKLOADS, execute, in_turn, print_header, print_row, rate, spread

ON_CPU = ["linear", "default", "wide", "dense", "cnn", "resnet18", "resnet50", "gpt2"]
ON_GPU = ["default", "huge", "cnn", "resnet18", "gpt2"]
LARGE = ["gpt2-10m", "gpt2-82m", "resnet18-128", "resnet50-128"]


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
    summary, seconds = workloads.time_gemms(executable, arguments)
    limit = summary["teams"][0]["samples"] / seconds
    return limit, summary["samples_per_second"] / limit


def compare(options, scratch, cores):
    """Cores are 1 or 2, or None for a GPU."""
    extra = {1: ["Gemms alone", "Their share"], 2: [], None: []}[cores]
    is_bf16 = options.precision == "bf16"
    extra = ["Times codistill's float32"] if is_bf16 else extra
    print_header("Model, batch", "codistill", "PyTorch", "Ratio of each pair", "PyTorch's best set-up", *extra)
    for name in options.workloads:
        # A GPU's first step loads libraries for as long as thousands of later ones take.
        workload = WORKLOADS[name] if cores else replace(WORKLOADS[name], steps=20 * WORKLOADS[name].steps)
        arguments = [*workload.arguments(scratch), "--precision", options.precision]
        script = [options.python, BENCH / "torch_train.py", "--device", options.device, "--warm-up", *arguments]
        measures = {
            "ours": partial(rate, options.codistill, arguments, cores or 1, pinned=cores is not None),
            "eager": partial(pytorch_rate, [*script, "--threads", cores or 1], cores),
        }
        if "compiled" in options.peers:
            measures["compiled"] = partial(pytorch_rate, [*script, "--threads", cores or 1, "--compile"], cores)
        if is_bf16:
            measures["fp32"] = partial(
                rate, options.codistill, workload.arguments(scratch), cores or 1, cores is not None
            )
        times_gemms = cores == 1 and not is_bf16 and isinstance(workload, workloads.Workload)
        if times_gemms:
            measures["gemms"] = partial(gemms_alone, options.codistill, arguments)
        if cores == 2 and "processes" in options.peers:
            measures["processes"] = partial(distributed_rate, options.python, arguments)
        results = in_turn(options.repeats, **measures)

        best = max(results.keys() & {"eager", "compiled", "processes"}, key=lambda way: np.median(results[way]))
        form = ",.0f" if min(results[best]) > 30 else ".2f"
        cells = [spread(results["ours"], form), spread(results[best], form)]
        cells += [spread(results["ours"] / results[best], ".2f"), best]
        if times_gemms:
            limit, share = np.median(results["gemms"], axis=0)
            cells += [f"{limit:,.0f}", f"{share:.0%}"]
        if is_bf16:
            cells.append(spread(results["ours"] / results["fp32"], ".2f"))
        print_row(WORKLOADS[name], *cells)


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--cores", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32", help="bf16 is autocast in PyTorch")
    peers = ["compiled", "processes"]
    parser.add_argument(
        "--peers", nargs="*", choices=peers, default=peers, help="PyTorch's set-ups beside the eager one"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="PyTorch's; codistill's is built in")
    options = parser.parse_args()
    on_gpu = options.device == "cuda"
    options.workloads = options.workloads or (LARGE if options.precision == "bf16" else ON_GPU if on_gpu else ON_CPU)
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
