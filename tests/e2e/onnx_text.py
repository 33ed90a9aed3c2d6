"""Small ONNX models, written in ONNX's own text syntax."""

import subprocess

import numpy as np
from harness import BUILD, missing

# The `onnx` package needs a newer NumPy than Debian 12's, so it has a Python of its own.
PYTHON = BUILD / "tools/onnx/python/bin/python"
SAVE = "import sys, onnx; onnx.save(onnx.parser.parse_model(sys.stdin.read()), sys.argv[1])"


def tensor(name, values):
    values = np.asarray(values)
    kind = {"f": "float", "i": "int64", "b": "bool"}[values.dtype.kind]
    numbers = ", ".join(str(value) for value in (values.astype("f4") if kind == "float" else values * 1).ravel())
    return f'{kind}[{",".join(map(str, values.shape))}] "{name}" = {{{numbers}}}'.replace("[]", "")


def write_model(path, sample, nodes, tensors, opset=19):
    """The nodes compute `y` from `x`, a batch of samples of that shape, and from the named `tensors`.

    In place of the shape, a text declares any inputs.
    """
    if not PYTHON.exists():
        missing("the onnx package, which jobs/test.sh installs")
    stored = ", ".join(tensor(name, values) for name, values in tensors.items())
    inputs = sample if isinstance(sample, str) else f"float[N,{','.join(map(str, sample))}] x"
    ends = f"({inputs}) => (float[] y) {f'<{stored}>' if stored else ''}"
    text = f'<ir_version: 10, opset_import: ["" : {opset}]> model {ends} {{ {nodes} }}'
    subprocess.run([PYTHON, "-c", SAVE, path], input=text.encode(), check=True)
    return path
