"""The content of a file of tokens decides how it is read, and none of it is dropped without a word."""

import numpy as np
import pytest
from data_forms import refusal
from harness import train, write_h5
from texts import GPT2, make_text

TOKENS = np.random.default_rng(0).integers(0, 1000, 300)
MODEL = f"{GPT2} --vocabulary 1000 --steps 4"


def with_header(mark, dtype, count=None):
    """As llm.c writes them."""
    return np.array([mark, 1, count or len(TOKENS), *[0] * 253], "<i4").tobytes() + TOKENS.astype(dtype).tobytes()


def test_each_width_and_header_gives_the_same_tokens(tmp_path):
    np.save(tmp_path / "plain.npy", TOKENS)
    files = {
        "plain.npy": (tmp_path / "plain.npy").read_bytes(),
        "numpy.bin": (tmp_path / "plain.npy").read_bytes(),
        "hdf5.bin": write_h5(tmp_path / "tokens.h5", tokens=TOKENS).read_bytes(),
        "narrow.bin": TOKENS.astype("<u2").tobytes(),
        "narrow.dat --token-dtype uint16": TOKENS.astype("<u2").tobytes(),
        "wide.bin --token-dtype uint32": TOKENS.astype("<u4").tobytes(),
        "widest.bin --token-dtype int64": TOKENS.astype("<i8").tobytes(),
        "gpt2.bin": with_header(20240520, "<u2"),
        "llama3.tokens": with_header(20240801, "<u4"),
    }
    hashes = {}
    for data, content in files.items():
        (tmp_path / data.split()[0]).write_bytes(content)
        hashes[data] = train(tmp_path / f"run-{len(hashes)}", f"--data {data} {MODEL}", cwd=tmp_path).hashes
    assert hashes == dict.fromkeys(files, hashes["plain.npy"])


@pytest.mark.parametrize(
    "text",
    [make_text(), b"\0" + make_text(), make_text().replace(b"at ", b"at\1")],
    ids=["plain", "a NUL", "separators"],
)
def test_a_text_is_a_text_under_any_name(text, tmp_path):
    for name in ("text.txt", "text.bin"):
        (tmp_path / name).write_bytes(text)
    first, second = (train(tmp_path / name, f"--data text.{name} {GPT2}", cwd=tmp_path) for name in ("txt", "bin"))
    assert first.hashes == second.hashes


@pytest.mark.parametrize(
    ("name", "content", "options", "words"),
    [
        ("a.bin", TOKENS.astype("<u4").tobytes(), "", "wider values than uint16"),
        ("a.bin", TOKENS.astype("<i8").tobytes(), "", "wider values than uint16"),
        ("a.bin", TOKENS.astype("<u2").tobytes(), "--vocabulary 128256", "cannot hold a vocabulary of 128,256"),
        ("a.dat", TOKENS.astype("<u2").tobytes(), "", "is binary, and no text"),
        ("a.txt", np.random.default_rng(0).bytes(2000), "", "is binary, and no text"),
        ("a.bin", with_header(20240520, "<u2", 400), "", "header for 400 tokens, but its 1624 bytes"),
        ("a.bin", b"LITPKDS" + bytes(17) + TOKENS.astype("<u2").tobytes(), "", "seems to begin with a header"),
        ("a.bin", np.uint64(300).tobytes() + TOKENS.astype("<u2").tobytes(), "", "seems to begin with a header"),
    ],
    ids=["uint32", "int64", "large vocabulary", "another name", "random bytes", "cut short", "mark", "count"],
)
def test_what_is_unclear_is_refused(name, content, options, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    error = refusal(tmp_path, f"--data {name} {GPT2} {options or '--vocabulary 1000'}")
    assert words in error and ("--token-dtype" in error) != ("header for" in words)


@pytest.mark.parametrize("name", ["label_ids", "attention_mask", "document_offsets"])
@pytest.mark.parametrize("data", ["set.h5", "set.npz"])
def test_an_array_that_describes_the_tokens_is_not_passed_over(name, data, tmp_path):
    arrays = {"tokens": TOKENS, name: TOKENS % 2}
    write_h5(tmp_path / "set.h5", **arrays), np.savez(tmp_path / "set.npz", **arrays)
    np.save(tmp_path / "plain.npy", TOKENS)
    assert f'holds "{name}' in refusal(tmp_path, f"--data {data} {MODEL}")
    named = train(tmp_path / "named", f"--data {data} --features tokens {MODEL}", cwd=tmp_path)
    assert named.hashes == train(tmp_path / "plain", f"--data plain.npy {MODEL}", cwd=tmp_path).hashes


def test_no_other_array_of_an_archive_is_read_as_more_tokens(tmp_path):
    np.savez(tmp_path / "set.npz", tokens=TOKENS, doc_ids=TOKENS % 2)
    assert 'holds "doc_ids.npy"' in refusal(tmp_path, f"--data set.npz {MODEL}")
