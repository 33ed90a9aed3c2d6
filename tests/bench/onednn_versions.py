#!/usr/bin/python3
"""What a current oneDNN, or its matmul primitive, would gain over the system's sgemm for a linear layer on one core."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from workloads import BENCH, execute, print_header, print_row

# The rows, inputs and outputs of the benchmarks' larger linear layers.
SHAPES = [(128, 784, 256), (512, 1024, 1024), (128, 3136, 128), (2048, 128, 512), (2048, 512, 128)]
WAYS = ["`sgemm`", "`matmul`", "`matmul`, kept packed"]


def compile_against(prefix, program):
    """Without a prefix, it takes the system's oneDNN."""
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"] if prefix else []
    execute(["c++", "-std=c++20", "-O3", "-march=native", *paths, BENCH / "onednn_speed.cpp", "-ldnnl", "-o", program])
    return program


def fastest(programs, shape, repeats):
    """For each program's version of oneDNN, the best GFLOP/s of each way."""
    best = {}
    for program in programs * repeats:
        version, *rates = execute([program, *shape], cores=1).stdout.split()
        best[version] = list(map(max, map(float, rates), best.get(version, [0] * len(WAYS))))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--package", default="onednn=3.13.*=omp*", help="conda-forge's, as micromamba spells it")
    parser.add_argument("--repeats", type=int, default=3, help="of each version, taken in turns")
    options = parser.parse_args()
    if not shutil.which("micromamba"):
        sys.exit("error: this benchmark needs micromamba, which installs the current oneDNN.")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        prefix = scratch / "onednn"
        execute(["micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", options.package])
        programs = [compile_against(None, scratch / "system"), compile_against(prefix, scratch / "current")]
        results = {shape: fastest(programs, shape, options.repeats) for shape in SHAPES}
    print_header("Rows, inputs, outputs", *(f"{version} {way}" for version in results[SHAPES[0]] for way in WAYS))
    for shape, best in results.items():
        print_row(", ".join(map(str, shape)), *(f"{rate:.0f}" for rates in best.values() for rate in rates))


if __name__ == "__main__":
    main()
