"""`tokenize` against the `tokenizers` library."""

import gzip
import json
import subprocess
import unicodedata

import decoder_cases as cases
import numpy as np
import pytest
from harness import BUILD, ROOT, missing, need_module, need_program, run

BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
CASED = "|".join(
    rf"[^\r\n\p{{L}}\p{{N}}]?[\p{{Lu}}\p{{Lt}}\p{{Lm}}\p{{Lo}}\p{{M}}]{upper}[\p{{Ll}}\p{{Lm}}\p{{Lo}}\p{{M}}]{lower}"
    for upper, lower in ("*+", "+*")
)
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def split_by(regex):
    split = {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, BYTES]}}


def metaspace(scheme, split):
    return {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}}


# The steps of other models, around SmolLM2's vocabulary.
BYTE_LEVEL = {
    "llama3": split_by(CONTRACTIONS + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES),
    "qwen": split_by(CONTRACTIONS + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES) | {"normalizer": {"type": "NFC"}},
    "tekken": split_by(CASED + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES),
    "prefixed": {"pre_tokenizer": BYTES | {"add_prefix_space": True, "use_regex": True}},
}
BYTE_FALLBACK = {
    "llama2": {"normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, MARK_SPACES]}},
    "mistral": metaspace("first", False),
    "split": metaspace("always", True),
}


def published(name):
    path = BUILD / "tools/tokenizers" / name / "tokenizer.json"
    return json.loads(path.read_text()) if path.exists() else missing(f"the tokenizer of {name}")


def bible(passage):
    return subprocess.check_output([need_program("bible"), passage], text=True)


def source_code(folder):
    return "".join(path.read_text() for path in sorted((ROOT / folder).rglob("*.[chp][py]*")))


def random_unicode(pieces, seed):
    """Any letter that Python knows, among the spaces, digits, marks and added tokens at which patterns differ."""
    draws = np.random.default_rng(seed)
    known = [letter for letter in map(chr, range(1, 0x20000)) if unicodedata.category(letter) not in ("Cn", "Cs")]
    tricky = [*" \t\n\r\x0b\x1c\x85\xa0\u180e\u2028\u3000\u200b▁'/.1²٣\u017f\u212a\u0301\u0323\u1100\u1161é"]
    tricky += ["  ", "\r\n", "'S", "'ll"]
    words = ["The", " cat", "HTTPServer", "1234", "<|im_end|>", "<|endoftext|>", "<|im_", "[left]", "[right]", " new"]
    pools = [known, tricky, tricky, words]
    return "A" + "".join(pools[pool][draws.integers(len(pools[pool]))] for pool in draws.integers(4, size=pieces))


@pytest.fixture(scope="module")
def byte_fallback():
    """Trained on whole lines, so that some tokens span words."""
    library = need_module("tokenizers")
    tokenizer = library.Tokenizer(library.models.BPE(byte_fallback=True))
    trainer = library.trainers.BpeTrainer(vocab_size=1200, special_tokens=[f"<0x{byte:02X}>" for byte in range(256)])
    tokenizer.train_from_iterator(bible("gen1:1-9:29").replace(" ", "▁").splitlines(), trainer)
    return json.loads(tokenizer.to_str()) | {"added_tokens": []}


def with_added_tokens(spec):
    library = need_module("tokenizers")
    tokenizer, added = library.Tokenizer.from_str(json.dumps(spec)), library.AddedToken
    tokenizer.add_special_tokens(["<|im_end|>", added("[left]", lstrip=True), added("[right]", rstrip=True)])
    tokenizer.add_tokens([added("new", normalized=True)])
    return json.loads(tokenizer.to_str())


def assert_same_tokens(folder, spec, text):
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    (folder / "text.txt").write_bytes(text.encode())
    run("tokenize --model tokenizer.json --data text.txt --output tokens.npy", cwd=folder, env={"OMP_NUM_THREADS": "2"})
    expected = need_module("tokenizers").Tokenizer.from_file(f"{folder}/tokenizer.json").encode(text).ids
    np.testing.assert_array_equal(np.load(folder / "tokens.npy"), expected)


@pytest.mark.parametrize("name", ["SmolLM2-135M-Instruct", "gpt2"])
def test_a_published_tokenizer_gives_the_same_tokens_across_blocks(tmp_path, name):
    text = bible("gen1:1-rev22:21")[:1_300_000] + source_code("lib/codistill/data") + random_unicode(100_000, 0)
    assert_same_tokens(tmp_path, published(name), text)


@pytest.mark.parametrize("name", [*BYTE_LEVEL, *BYTE_FALLBACK])
def test_the_steps_of_each_family_give_the_same_tokens(tmp_path, byte_fallback, name):
    spec = published("SmolLM2-135M-Instruct") | BYTE_LEVEL[name] if name in BYTE_LEVEL else byte_fallback
    spec["model"]["ignore_merges"] = name == "llama3"
    text = random_unicode(30_000, 1) + source_code("lib/codistill/text") + bible("gen1:1-20:1")
    text += bible("ps1:1-mal4:6") if name in ("prefixed", "llama2") else ""
    assert_same_tokens(tmp_path, with_added_tokens(spec | BYTE_FALLBACK.get(name, {})), text)


@pytest.mark.parametrize("name", ["llama3", "tekken"])
def test_letters_that_are_newer_than_unicode_14_are_split_alike(tmp_path, name):
    library = need_module("tokenizers")
    others = library.normalizers.Replace(library.Regex(r"[^\p{L}\p{M}\p{N}]+"), "")
    known = others.normalize_str("".join(map(chr, [*range(0x800, 0xD800), *range(0x10000, 0x33000)])))
    letters = [letter for letter in known if unicodedata.ucd_3_2_0.category(letter) == "Cn"]
    text = "".join(f"a{letter}'s {letter}{letter}B1{letter}" for letter in letters)
    assert_same_tokens(tmp_path, published("gpt2") | BYTE_LEVEL[name], text)


@pytest.mark.parametrize("letter", "a 1\n")
def test_a_long_run_of_one_letter_gives_the_same_tokens(tmp_path, letter):
    assert_same_tokens(tmp_path, published("gpt2"), "x" + letter * 300_000 + "x")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": {"type": "Unigram", "vocab": []}}, "Unigram"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        (split_by(r"\w+"), r"\\w+"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "RobertaProcessing"),
        ({"decoder": {"type": "WordPiece"}}, "WordPiece"),
        ({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": [], "dropout": 0.1}}, "dropout"),
        ({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": ["a b"]}}, "vocabulary lacks"),
        ({"model": {"type": "BPE", "vocab": {"a": 2**31}, "merges": []}}, "2147483648"),
    ],
)
def test_any_other_tokenizer_is_refused_by_name(tmp_path, change, named):
    (tmp_path / "tokenizer.json").write_text(json.dumps(cases.make_tokenizer() | change))
    (tmp_path / "text.txt").write_text("the cat")
    assert named in run("tokenize --model . --data text.txt", cwd=tmp_path, expect=2).error


def test_a_text_is_decoded_before_it_is_tokenised(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(cases.make_tokenizer()))
    text, command = "the café sat", "tokenize --model . --data text.txt --json"
    expected = need_module("tokenizers").Tokenizer.from_file(f"{tmp_path}/tokenizer.json").encode(text).ids
    saved = {"": [text.encode("utf-8-sig"), text.encode("utf-16"), gzip.compress(text.encode())]}
    for option, contents in (saved | {"--encoding latin1": [text.encode("latin1")]}).items():
        for content in contents:
            (tmp_path / "text.txt").write_bytes(content)
            assert json.loads(run(f"{command} {option}", cwd=tmp_path).stdout)["samples"][0]["tokens"] == expected
    assert "--encoding" in run(command, cwd=tmp_path, expect=2).error
