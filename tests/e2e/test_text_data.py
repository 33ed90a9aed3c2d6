"""How text and token files become a language model's samples, and what is refused."""

import bz2
import gzip
import lzma
import tarfile
import zipfile

import numpy as np
import pytest
from data_forms import refusal
from harness import RunFolder, run, train, write_h5
from texts import CONTEXT, GPT2, log_probabilities, make_text, tokens_of, write_text

TEXT = make_text()
TOKENS = tokens_of(TEXT)
SAMPLES = -(-(len(TOKENS) - 1) // CONTEXT)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """The weights of a model that has learnt a little, and options with which it keeps them."""
    path = tmp_path_factory.mktemp("frozen")
    options = f"--data {write_text(path / 'text.txt')} {GPT2}"
    folder = train(path / "run", f"{options} --lr 0.02 --steps 30")
    return folder.weights(), f"{options} --init-from {folder.path} --lr 0 --batch-size 1000"


def test_the_same_tokens_train_alike_in_every_form(tmp_path):
    (tmp_path / "text").write_bytes(TEXT)
    (tmp_path / "text.txt.gz").write_bytes(gzip.compress(TEXT))
    np.save(tmp_path / "int64.npy", TOKENS.astype(">i8"))
    TOKENS.astype("<u2").tofile(tmp_path / "train.bin")
    (tmp_path / "train.bin.gz").write_bytes(gzip.compress(TOKENS.astype("<u2").tobytes()))
    write_h5(tmp_path / "tokens.h5", tokens=TOKENS.astype("i4"), other=[1])
    write_h5(tmp_path / "x.h5", x=TOKENS.astype("f4"))
    write_h5(tmp_path / "named.h5", ids=TOKENS)
    (tmp_path / "parts").mkdir()
    with zipfile.ZipFile(tmp_path / "parts.zip", "w") as archive:
        for name, part in {"2": TEXT[:100], "9": b"", "10": TEXT[100:101], "11": TEXT[101:]}.items():
            (tmp_path / f"parts/{name}.txt").write_bytes(part)
            archive.writestr(f"{name}.txt", part)
    forms = ["text", "text.txt.gz", "int64.npy", "train.bin", "tokens.h5", "x.h5", "named.h5 --features ids"]
    hashes = {
        data: train(tmp_path / f"run-{i}", f"--data {data} {GPT2} --steps 9", cwd=tmp_path).hashes
        for i, data in enumerate([*forms, "train.bin.gz", "parts", "parts/*.txt", "parts.zip"])
    }
    assert hashes == dict.fromkeys(hashes, hashes["text"])


def test_in_file_order_every_token_but_the_first_is_a_target_once(frozen, tmp_path):
    weights, options = frozen
    assert (len(TOKENS) - 1) % CONTEXT > 0
    loss = train(tmp_path, f"{options} --no-shuffle --batch-size 10 --epochs 1", 3).summary["teams"][0]["train_loss"]
    assert loss == pytest.approx(-log_probabilities(weights, TOKENS).mean(), abs=1e-5)


def test_each_shuffled_epoch_cuts_at_another_offset_and_stays_inside_the_text(frozen, tmp_path):
    weights, options = frozen
    losses = [line["train_loss"] for line in train(tmp_path, f"{options} --epochs {CONTEXT}").metrics]
    expected = []
    for offset in range(CONTEXT):
        starts = np.minimum(np.arange(SAMPLES) * CONTEXT + offset, len(TOKENS) - 1 - CONTEXT)
        expected.append(-np.mean([log_probabilities(weights, TOKENS[at : at + CONTEXT + 1]) for at in starts]))
    np.testing.assert_allclose(sorted(losses), sorted(expected), rtol=0, atol=1e-5)


def test_validation_is_the_end_of_the_text_and_teams_get_contiguous_parts(frozen, tmp_path):
    weights, options = frozen
    folder = train(tmp_path, f"{options} --no-shuffle --steps 1 --validation-fraction 0.2 --teams 2 --split-data", 2)
    kept = SAMPLES - round(0.2 * SAMPLES)
    *parts, held_out = np.split(-log_probabilities(weights, TOKENS), [-(-kept // 2) * CONTEXT, kept * CONTEXT])
    for team, part in zip(folder.summary["teams"], parts, strict=True):
        assert team["train_loss"] == pytest.approx(part.mean(), abs=1e-5)
        assert team["validation_perplexity"] == pytest.approx(np.exp(held_out.mean()), rel=1e-5)


@pytest.mark.parametrize(("vocabulary", "token_bytes"), [(256, 1), (50257, 2), (70000, 3)])
def test_tokens_are_as_narrow_as_they_can_be_and_stream_with_the_same_result(vocabulary, token_bytes, tmp_path):
    np.save(tmp_path / "tokens.npy", np.random.default_rng(0).integers(0, vocabulary, 20_000))
    options = f"--data {tmp_path}/tokens.npy --model gpt2 --layers 1 --width 4 --heads 1 --vocabulary {vocabulary}"
    options += " --context 200 --batch-size 1 --steps 2 --no-shuffle"
    for name, share in {"whole": 1.2, "streamed": 0.9}.items():
        log = run(f"train --out {tmp_path}/{name} {options} --data-memory {share * 20 * token_bytes}kB").stderr
        assert ("streamed within" in log) == (name == "streamed")
    assert RunFolder(tmp_path / "streamed").hashes == RunFolder(tmp_path / "whole").hashes


def test_a_streamed_text_is_cut_like_one_in_memory(frozen, tmp_path):
    options = f"{frozen[1]} --epochs 3 --batch-size 8 --validation-fraction 0.2"
    assert "streamed within" in run(f"train --out {tmp_path}/streamed {options} --data-memory 1.5kB", 2).stderr
    whole = train(tmp_path / "whole", options)
    for ours, expected in zip(RunFolder(tmp_path / "streamed").metrics, whole.metrics, strict=True):
        assert ours["train_loss"] == pytest.approx(expected["train_loss"], abs=1e-6)
        assert ours["validation_loss"] == expected["validation_loss"]


def test_each_team_may_have_its_own_text_in_its_own_format(tmp_path):
    np.save(tmp_path / "b.npy", tokens_of(make_text(60, seed=1)).astype("i8"))
    options = f"{GPT2} --steps 12 --no-shuffle"
    both = train(tmp_path / "both", f"--data {write_text(tmp_path / 'a.txt')} --data {tmp_path}/b.npy {options}", 2)
    assert both.hashes[1] == train(tmp_path / "b", f"--data {tmp_path}/b.npy {options} --seed {42 + 12345}").hashes[0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--data odd.npy", "odd.npy holds the token 256 at position 300, but the model's vocabulary is 0 to 255"),
        ("--data text.txt --test-data negative.npy", "negative.npy holds the token -100 at position 2"),
        ("--data text.txt --vocabulary 128", f"holds the token 195 at position {TEXT.index(195)}"),
        ("--data halves.npy", "holds the token 0.5 at position 1"),
        ("--data rows.npy", "numbers of the shape [4, 50], but tokens must be whole numbers along one axis"),
        ("--data short.txt", "short.txt has 12 tokens, but one sample with its targets takes 13"),
        ("--data empty.txt", "empty.txt has 0 tokens"),
        ("--data cut.bin", "has 101 bytes, but uint16 tokens have 2 each"),
        ("--data other.h5", "has no dataset tokens or x. It holds ids"),
        ("--data text.txt --heads 3", "--width 16 cannot be divided among 3 heads"),
        ("--data text.txt --max-context 8", "--context is 12, but the model has only 8 positions"),
        ("--data text.txt --task classify", "--model gpt2 cannot do --task classify"),
        ("--data text.txt --normalize standard", "does not use --normalize"),
        ("--data text.txt --hidden 8", "--model gpt2 does not use --hidden"),
        ("--data text.txt --width 1e6 --layers 100", "needs about"),
    ],
)
def test_what_cannot_be_trained_is_refused(arguments, words, tmp_path):
    for name, content in {
        "text.txt": TEXT,
        "short.txt": TEXT[:CONTEXT],
        "empty.txt": b"",
        "cut.bin": TOKENS.astype("<u2").tobytes()[:101],
    }.items():
        (tmp_path / name).write_bytes(content)
    arrays = {"odd": np.insert(TOKENS.astype("i4"), 300, 256), "negative": [1, 2, -100], "halves": np.arange(50) / 2}
    for name, values in {**arrays, "rows": TOKENS[:200].reshape(4, 50)}.items():
        np.save(tmp_path / name, values)
    write_h5(tmp_path / "other.h5", ids=TOKENS)
    assert words in refusal(tmp_path, f"{GPT2} {arguments}")


def test_tokens_that_another_model_would_regress_on_are_refused(tmp_path):
    data = write_h5(tmp_path / "windows.h5", x=TOKENS[:200].reshape(20, 10), y=TOKENS[1:201].reshape(20, 10))
    assert "save the text as one flat array, and pass --model gpt2" in refusal(tmp_path, f"--data {data}")
    assert "tokens" not in run(f"train --data {data} --out {tmp_path}/meant --steps 1 --task regress").stderr.replace(
        str(tmp_path), ""
    )
    assert "cannot do --task language-model" in refusal(tmp_path, f"--data {data} --task language-model")


def test_what_is_not_text_is_not_trained_on_as_bytes(tmp_path):
    (tmp_path / "a.xz").write_bytes(lzma.compress(TEXT))
    (tmp_path / "a.bz2").write_bytes(bz2.compress(TEXT))
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(write_text(tmp_path / "text.txt"), "text.txt")
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", TEXT)
    for name, what in {"xz": "with xz", "bz2": "with bzip2", "tgz": "a tar archive", "pt": "torch.save"}.items():
        assert what in refusal(tmp_path, f"{GPT2} --data a.{name}")
    assert "pass --model gpt2" in refusal(tmp_path, "--data text.txt")
    (tmp_path / "wide.txt").write_text(TEXT.decode(), "utf-16")
    assert "is UTF-16" in refusal(tmp_path, f"{GPT2} --data wide.txt")


def test_the_log_says_what_of_a_folder_is_left_out(tmp_path):
    (tmp_path / "books/more").mkdir(parents=True)
    for name in ["a.txt", "b.md", "more/c.txt"]:
        write_text(tmp_path / "books" / name)
    log = run(f"train {GPT2} --data books --out run --steps 1", cwd=tmp_path).stderr
    assert "books: reading a.txt, and not b.md and more/." in log
