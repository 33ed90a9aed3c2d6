"""The reference cases of the models beside the MLP. tests/bench/make_model_reference.py runs them in PyTorch.

A ResNet's weights are too large to store. So data and starting weights are drawn here, from a generator whose numbers
NumPy never changes, and only some values of each large tensor are compared.
"""

import h5py
import numpy as np
from harness import write_h5

# 41 rows in batches of 10 leave a last batch of one row: fewer rows than ranks.
CNN = "--model cnn --channels 4,6 --hidden 8 --batch-size 10 --steps 12"
SGD = "--optimizer sgd --lr 0.05 --momentum 0.9"
MUON = "--optimizer muon --lr 0.01 --weight-decay 0.3 --schedule wsd"
RESNET = "--batch-size 7 --steps 2 --optimizer sgd"
# Heads of 12 and of 40 values, and contexts that are no multiple of the kernels' blocks.
GPT2 = "--model gpt2 --layers 2 --width 24 --heads 2 --context 37 --vocabulary 50 --batch-size 4 --steps 8"
WIDE_HEAD = "--width 40 --heads 1 --context 5 --max-context 9 --vocabulary 300"
# A sample's shape, the data's type and rows, and the options.
CASES = {
    "1d-batch": ((2, 21), "f4", 41, f"{CNN} --layout CL --lr 0.01"),
    "1d-group": (
        (21, 2),
        "f4",
        41,
        f"{CNN} --layout LC --norm group --channels 16,6 --kernel 4 --activation gelu "
        "--optimizer adamw --lr 0.01 --weight-decay 0.5 --decay matrices --betas 0.8,0.95",
    ),
    "1d-none": ((21,), "f4", 41, f"{CNN} --norm none --activation tanh {SGD} --clip-norm 0.5"),
    "2d-batch": ((9, 10, 3), "u1", 41, f"{CNN} --normalize standard {SGD} --nesterov --accumulate 3"),
    "2d-group": (
        (3, 9, 10),
        "f4",
        41,
        f"{CNN} --norm group --channels 12,5 --kernel 5 --normalize standard "
        "--optimizer lamb --lr 0.02 --weight-decay 0.1 --decay matrices",
    ),
    "2d-none": ((90,), "u1", 41, f"{CNN} --input-shape 9,10 --norm none {SGD} --weight-decay 0.1 --decay matrices"),
    "3d-batch": ((2, 4, 5, 6), "f4", 41, f"{CNN} {SGD} --distill weights --distill-every 4"),
    "3d-group": ((6, 5, 4, 2), "f4", 41, f"{CNN} --norm group {SGD} --distill logit"),
    "3d-none": ((4, 5, 6), "f4", 41, f"{CNN} --layout DHW --norm none --hidden none {SGD} --task regress"),
    "resnet18": ((3, 40, 36), "f4", 9, f"--model resnet18 {RESNET} --lr 0.01 --momentum 0.9"),
    "resnet50": ((12, 12), "f4", 9, f"--model resnet50 --stem small {RESNET} --lr 0.01"),
    # Here the rows are tokens: eight samples and a short one, which is a batch of its own.
    "gpt2-adamw": (
        (),
        "u1",
        310,
        f"{GPT2} --optimizer adamw --lr 0.003 --weight-decay 0.5 --decay matrices --betas 0.9,0.99 --clip-norm 0.5",
    ),
    "gpt2-accumulate": ((), "i8", 54, f"{GPT2} {WIDE_HEAD} {SGD} --accumulate 2 --label-smoothing 0.1"),
    "gpt2-weights": ((), "u2", 240, f"{GPT2} {SGD} --distill weights --distill-every 3 --temperature 2"),
    "gpt2-logit": ((), "u2", 310, f"{GPT2} {SGD} --distill logit --distill-loss kl --teams 3"),
    "gpt2-muon": ((), "u1", 310, f"{GPT2} {MUON} --steps 12 --decay matrices --clip-norm 0.5 --warmup-steps 2"),
    "2d-muon": ((3, 9, 10), "f4", 41, f"{CNN} --norm group {MUON} --hidden 9,12 --steps 15"),
}
CLASSES = 3


def arguments_of(name):
    return f"--data data.h5 --test-data data.h5 --init-from start.h5 --no-shuffle {CASES[name][3]}"


def teams_of(name):
    return 3 if "--teams 3" in CASES[name][3] else 2 if "--distill" in CASES[name][3] else 1


def write_data(name, folder):
    shape, kind, rows, options = CASES[name]
    draws = np.random.RandomState(0)
    if "gpt2" in options:
        write_h5(folder / "data.h5", tokens=draws.randint(0, 300 if WIDE_HEAD in options else 50, rows).astype(kind))
        return
    # Each channel gets a mean and a spread of its own, whether the channels come first or last.
    ramp = np.linspace(0.3, 1, np.prod(shape)).reshape(shape) * np.linspace(0.5, 1, shape[-1])
    x = draws.uniform(0, 255, (rows, *shape)) * ramp if kind == "u1" else (draws.normal(size=(rows, *shape)) + 1) * ramp
    y = draws.normal(size=(rows, 2)).astype("f4") if "regress" in options else np.arange(rows) % CLASSES
    write_h5(folder / "data.h5", x=x.astype(kind), y=y)


def starting_weights(shapes, team=0):
    """For the tensors of a state_dict, by their names."""
    draws = np.random.RandomState(team)

    def draw(name, shape):
        if name.endswith("num_batches_tracked"):
            return np.zeros((), "i8")
        values = draws.uniform(-1, 1, shape).astype("f4")
        if len(shape) > 1:
            return values * np.float32(np.prod(shape[1:]) ** -0.5)
        # Weak residual branches keep a deep ResNet from magnifying rounding errors.
        scale = 0.1 if name.startswith("layer") and name.endswith(("bn2.weight", "bn3.weight")) else 1
        return (1 + values / 2) * np.float32(scale) if name.endswith(("weight", "running_var")) else values / 4

    weights = {name: draw(name, shape) for name, shape in shapes.items()}
    return weights | ({"lm_head.weight": weights["transformer.wte.weight"]} if "lm_head.weight" in shapes else {})


def write_start(name, shapes, folder):
    with h5py.File(folder / "start.h5", "w") as file:
        for team in range(teams_of(name)):
            for tensor, values in starting_weights(shapes, team).items():
                file[f"teams/{team}/model/{tensor}"] = values


def compared_values(name, weights):
    return spaced_values(weights, {"resnet18": 12, "resnet50": 12}.get(name, 60 if "gpt2" in name else 200))


def spaced_values(weights, most=60):
    """Evenly spaced values of each tensor, by the order of the names."""
    names = [key for key in sorted(weights) if not key.endswith(("num_batches_tracked", "lm_head.weight"))]
    # The keys' bias has no effect on the softmax. Its gradient is only rounding errors, which Adam scales up.
    tensors = [np.ravel(weights[key].reshape(3, -1)[::2] if "c_attn.bias" in key else weights[key]) for key in names]
    return np.concatenate(
        [values[np.linspace(0, len(values) - 1, min(len(values), most), dtype=int)] for values in tensors]
    )
