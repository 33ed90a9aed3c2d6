#!/usr/bin/env python3
"""Times PyTorch's training step on one GPU at its best, and prints the milliseconds of each repeat as JSON.

It takes the options of torch_train.py. Unlike that script, it never waits for the GPU within a step, lets cuDNN time
its algorithms, and compiles the loss with the model. GPT-2 gets PyTorch's own GELU kernel, and a vocabulary that is
padded to a multiple of 64.
"""

import json
import time

import torch
import torch.nn.functional as F
import torch_models
import torch_train


def main():
    parser = torch_train.make_parser()
    parser.add_argument("--repeats", type=int, default=3)
    o = parser.parse_args()
    o.device = "cuda"
    o.vocabulary += -o.vocabulary % 64
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    x, y = torch_train.load(o.data, o)
    model = torch_train.make_model(0, x, int(y.max()) + 1, o)
    if torch_models.takes_text(o):
        for block in model.transformer.h:
            block.mlp.act = torch.nn.GELU(approximate="tanh")
    optimizer = torch_train.make_optimizer(model, o)

    def loss_of(inputs, labels):
        with torch.autocast("cuda", torch.bfloat16, enabled=o.precision == "bf16"):
            return F.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    if o.compile:
        loss_of = torch.compile(loss_of, dynamic=False)
    batches = torch.randint(len(x), (o.steps, o.batch_size), device="cuda")

    def milliseconds_a_step(steps):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for rows in batches[:steps]:
            optimizer.zero_grad()
            loss_of(torch_train.take(x, rows), y[rows]).backward()
            optimizer.step()
        torch.cuda.synchronize()
        return 1000 * (time.perf_counter() - start) / steps

    milliseconds_a_step(min(5, o.steps))
    times = [milliseconds_a_step(o.steps) for _ in range(o.repeats)]
    print(json.dumps({"milliseconds": times, "version": torch.__version__}))


if __name__ == "__main__":
    main()
