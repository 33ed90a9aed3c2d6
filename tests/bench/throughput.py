#!/usr/bin/python3
"""Trains on Fashion-MNIST with codistill and with PyTorch in turn, and prints samples a second.

Both get the same precision, Adam, the data in memory and the same cores. gpu_speed.py is for a GPU.
Neither figure counts start-up or evaluation.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from workloads import BENCH, WORKLOADS, execute, in_turn, print_header, print_row, rate, spread

SMALL = ["linear", "default", "wide", "dense", "cnn", "cnn-small", "resnet18", "resnet50", "gpt2"]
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
    extra = ["Gemms alone", "Their share"] if cores == 1 else []
    is_bf16 = options.precision == "bf16"
    extra = ["Times codistill's float32"] if is_bf16 else extra
    print_header("Model, batch", "codistill", "PyTorch", "Ratio of each pair", "PyTorch's best set-up", *extra)
    for name in options.workloads:
        workload = WORKLOADS[name]
        arguments = [*workload.arguments(scratch), "--precision", options.precision]
        script = [options.python, BENCH / "torch_train.py", "--warm-up", *arguments]
        measures = {
            "ours": partial(rate, options.codistill, arguments, cores),
            "eager": partial(pytorch_rate, [*script, "--threads", cores], cores),
        }
        if "compiled" in options.peers:
            measures["compiled"] = partial(pytorch_rate, [*script, "--threads", cores, "--compile"], cores)
        if is_bf16:
            measures["fp32"] = partial(rate, options.codistill, workload.arguments(scratch), cores)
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
    options = parser.parse_args()
    options.workloads = options.workloads or (LARGE if options.precision == "bf16" else SMALL)
    with tempfile.TemporaryDirectory() as scratch:
        workloads.write_fashion_mnist(options.data, Path(scratch))
        workloads.write_other_data(Path(scratch))
        for cores in options.cores:
            compare(options, Path(scratch), cores)


if __name__ == "__main__":
    main()
