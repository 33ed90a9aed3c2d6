"""The files that the manual's examples take for granted."""

import json
import shutil

import numpy as np
from decoder_cases import CHATML
from harness import BUILD, make_rows, missing, run, train, write_h5
from table_cases import make_columns, write_csv


def write_data_sets(folder):
    for name, rows, seed in [("train", 200, 0), ("test", 60, 1), ("new", 20, 2)]:
        x, y = make_rows(rows=rows, seed=seed)
        write_h5(folder / f"{name}.h5", x=x, **{} if name == "new" else {"y": y})
        write_csv(folder / f"{name}.csv", {f"f{i}": x[:, i] for i in range(12)} | {"label": y})
    houses, x = make_columns(), make_rows(rows=60)[0]
    write_csv(
        folder / "houses.csv", houses | {"id": np.arange(60), "price": houses["age"] * 1e4, "area": houses["age"] + 9}
    )
    tags = ["[" + " ".join(np.array(["fog", "rain", "sun"])[row > 0]) + "]" for row in x[:, :3]]
    write_csv(folder / "tags.csv", {"a": x[:, 0], "b": x[:, 1], "c": x[:, 2], "labels": np.array(tags)})
    classes = np.random.default_rng(0).integers(3, size=(64, 4, 4)).repeat(8, 1).repeat(8, 2)
    write_h5(folder / "masks.h5", x=np.random.default_rng(1).normal(classes, 0.4).astype("f4"), y=classes)


def write_chats_and_model(folder):
    """A tiny model with SmolLM2's tokenizer stands in for the download."""
    tokenizer = BUILD / "tools/tokenizers/SmolLM2-135M-Instruct/tokenizer.json"
    if not tokenizer.exists():
        missing("SmolLM2's tokenizer")
    chat = [{"role": "user", "content": "Who was Job?"}, {"role": "assistant", "content": "A man of Uz."}]
    (folder / "chats.jsonl").write_text((json.dumps({"messages": chat}) + "\n") * 8)
    (folder / "tokenizer").mkdir()
    shutil.copy(tokenizer, folder / "tokenizer")
    (folder / "tokenizer/tokenizer_config.json").write_text(
        json.dumps({"eos_token": "<|im_end|>", "chat_template": CHATML})
    )
    sizes = "--layers 1 --width 16 --heads 2 --context 32 --batch-size 1"
    train("tiny", f"--model llama {sizes} --tokenizer tokenizer --data chats.jsonl --steps 100 --lr 0.03", cwd=folder)
    run("export --checkpoint tiny --output smol/", cwd=folder)
    shutil.rmtree(folder / "tiny")


def write_all(folder):
    write_data_sets(folder)
    write_chats_and_model(folder)
    (folder / "build").symlink_to(BUILD)
    train("runs/first", "--data train.h5 --test-data test.h5 --steps 100", cwd=folder)
