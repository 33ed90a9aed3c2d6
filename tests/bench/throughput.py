#!/usr/bin/python3
"""Trains on Fashion-MNIST with codistill and with PyTorch in turn, and prints samples a second.

Both get Adam, the data in memory and the same cores. PyTorch gets whichever precision and mode is fastest for it.
Neither figure counts start-up or evaluation. gpu_speed.py is for a GPU.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import workloads
from workloads import BENCH, PRECISIONS, WORKLOADS, execute, in_turn, print_header, print_row, rate, spread

DEFAULT_WORKLOADS = [name for name in WORKLOADS if name not in ("dense", "llama")]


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


def pytorch_setups(options, arguments, cores):
    setups = {}
    for precision in PRECISIONS:
        for mode in ["eager", *["compiled"] * ("compiled" in options.peers)]:
            common = [*arguments, "--warm-up", "--precision", precision, *["--compile"] * (mode == "compiled")]
            script = [options.python, BENCH / "torch_train.py", *common, "--threads", cores]
            setups[f"{mode} {precision}"] = partial(pytorch_rate, script, cores)
            if cores == 2 and "processes" in options.peers:
                setups[f"{mode} {precision}, two processes"] = partial(distributed_rate, options.python, common)
    return setups


def compare(options, scratch, cores):
    ratios = [f"Ratio in {precision}" for precision in PRECISIONS]
    gemms = ["Gemms alone", "Their share"] if cores == 1 else []
    print_header(f"Model, batch, on {cores} of the cores", *PRECISIONS, "PyTorch", "Its set-up", *ratios, *gemms)
    for name in options.workloads:
        workload = WORKLOADS[name]
        arguments = workload.arguments(scratch)
        peers = workloads.contenders(pytorch_setups(options, arguments, cores))
        ours = {each: partial(rate, options.codistill, [*arguments, "--precision", each], cores) for each in PRECISIONS}
        results = in_turn(options.repeats, **ours, **peers)

        best = max(peers, key=lambda setup, results=results: np.median(results[setup]))
        form = ",.0f" if min(results[best]) > 30 else ".2f"
        cells = [*(spread(results[way], form) for way in [*ours, best]), best]
        cells += [spread(results[precision] / results[best], ".2f") for precision in ours]
        if gemms and isinstance(workload, workloads.Workload):
            limit, share = np.median([gemms_alone(options.codistill, arguments) for _ in range(options.repeats)], 0)
            cells += [f"{limit:,.0f}", f"{share:.0%}"]
        print_row(workload, *cells)


def main():
    parser = workloads.make_parser(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=DEFAULT_WORKLOADS)
    parser.add_argument("--cores", nargs="+", type=int, choices=[1, 2], default=[1, 2])
    peers = ["compiled", "processes"]
    parser.add_argument(
        "--peers", nargs="*", choices=peers, default=peers, help="PyTorch's set-ups beside the eager one"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        workloads.write_fashion_mnist(options.data, Path(scratch))
        workloads.write_other_data(Path(scratch))
        for cores in options.cores:
            compare(options, Path(scratch), cores)


if __name__ == "__main__":
    main()
