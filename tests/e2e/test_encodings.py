"""Text in other encodings than UTF-8 gives the right names, or an error that names --encoding."""

import csv
import json

import h5py
import numpy as np
import pytest
from data_forms import X, Y, csv_text, packed, refusal, result_of, table
from harness import run, write_h5

CYRILLIC = np.array(["волк", "кошка", "пёс", "сова"])
JAPANESE = np.array(["ソ", "犬", "猫", "表"])  # In Shift JIS, two of them end in the byte of a backslash.


def write_csv(path, names, encoding, rows=slice(None)):
    path.write_bytes(csv_text(table(X[rows], names[Y[rows]])).encode(encoding))


@pytest.mark.parametrize(
    ("names", "saved_as", "option"),
    [
        (CYRILLIC, "cp1251", "--encoding windows-1251"),
        (JAPANESE, "cp932", "--encoding cp932"),
        (CYRILLIC, "utf-16-be", "--encoding utf-16be"),
        (CYRILLIC, "utf-16", ""),
        (CYRILLIC, "utf-32", "--encoding koi8-r"),
        (CYRILLIC, "utf-8-sig", "--encoding koi8-r"),
        (CYRILLIC, "utf-8", ""),
    ],
)
def test_the_mark_or_else_the_option_decides(names, saved_as, option, tmp_path):
    write_csv(tmp_path / "a.csv", names, saved_as)
    result = run(f"pack a.csv --output a.h5 --json {option}", cwd=tmp_path)
    assert json.loads(result.stdout)["classes"] == list(names)


@pytest.mark.parametrize(("saved_as", "advice"), [("cp1251", "windows-1252"), ("utf-16-le", "--encoding utf-16le")])
def test_without_either_nothing_is_guessed(saved_as, advice, tmp_path):
    write_csv(tmp_path / "a.csv", CYRILLIC, saved_as)
    error = refusal(tmp_path, "--data a.csv")
    assert "--encoding" in error and advice in error


def test_a_run_keeps_its_encoding_for_eval_and_predict(tmp_path):
    write_csv(tmp_path / "a.csv", CYRILLIC, "cp1251")
    write_csv(tmp_path / "utf8.csv", CYRILLIC, "utf-8")
    clean = result_of(tmp_path, "--data utf8.csv --test-data utf8.csv")[0]
    assert result_of(tmp_path, "--data a.csv --test-data a.csv --encoding cp1251 --out model", 1)[0] == clean
    for data in ["a.csv", "utf8.csv --encoding utf-8"]:
        result = run(f"eval --checkpoint model --json --data {data}", cwd=tmp_path)
        assert json.loads(result.stdout)["loss"] == pytest.approx(clean[1])
    assert (
        "--encoding has changed"
        in run("train --data a.csv --encoding koi8-r --out model", expect=2, cwd=tmp_path).error
    )
    run("predict --checkpoint model --data a.csv --output out.csv", cwd=tmp_path)
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        assert next(csv.reader(file))[1:] == [f"probability_{name}" for name in CYRILLIC]


def test_text_labels_of_an_array_follow_the_option_unless_they_are_utf8(tmp_path):
    write_h5(tmp_path / "bytes.h5", x=X, y=np.char.encode(CYRILLIC[Y], "cp1251"))
    write_h5(tmp_path / "utf8.h5", x=X, y=CYRILLIC[Y].astype(h5py.string_dtype()))
    for name in ["bytes.h5", "utf8.h5"]:
        assert list(packed(tmp_path, f"{name} --encoding cp1251")["classes"]) == list(CYRILLIC)


def test_a_wrong_or_unknown_encoding_is_refused(tmp_path):
    write_csv(tmp_path / "a.csv", CYRILLIC, "cp1251")
    first = next(i for i, byte in enumerate((tmp_path / "a.csv").read_bytes()) if byte > 127)
    assert f"a.csv is not valid utf-8 at byte {first}." in refusal(tmp_path, "--data a.csv --encoding utf-8")
    write_h5(tmp_path / "numbers.h5", x=X, y=Y)
    assert '--encoding is "klingon", but must be' in refusal(tmp_path, "--data numbers.h5 --encoding klingon")
