"""Names, spellings, units and shapes survive reading, and those that do not agree are refused."""

import json
import unicodedata

import numpy as np
import pytest
from data_forms import packed, refusal, result_of
from harness import SAMPLES, make_rows, need_module, run, train, write_h5
from test_inference import evaluate

X, Y = make_rows(rows=24, features=3, classes=2)
DATES = SAMPLES / "faults/dates-in-other-units"


def write_lines(path, *lines):
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def test_na_is_a_category_beside_other_gaps_and_the_gaps_without_them(tmp_path):
    options = "--missing impute --categorical region --steps 1"
    said = run(f"train --out {tmp_path}/a --data {SAMPLES}/faults/category-na-merged/regions.csv {options}").stderr
    assert '"region" (4 values)' in said
    for gap in ("NA", ""):
        write_lines(
            tmp_path / f"{gap}.csv", "region,label", *(f"{['EU', 'AS', gap][i % 3]},{y}" for i, y in enumerate(Y))
        )
    options = "--missing impute --categorical region --data"
    assert result_of(tmp_path, f"{options} NA.csv")[0] == result_of(tmp_path, f"{options} ./.csv")[0]


def test_equivalent_spellings_are_one_category_and_one_class(tmp_path):
    for name, forms in {"composed": ["NFC"], "mixed": ["NFC", "NFD", "NFD"], "decomposed": ["NFD"]}.items():
        rows = [f"{['Zürich', 'Orléans'][i % 2]},{['thé', 'café'][y]}" for i, y in enumerate(Y)]
        spelt = [unicodedata.normalize(forms[i % len(forms)], row) for i, row in enumerate(["città,label", *rows])]
        write_lines(tmp_path / f"{name}.csv", *spelt)
    expected = result_of(tmp_path, "--data composed.csv --test-data composed.csv")[0]
    assert result_of(tmp_path, "--data mixed.csv --test-data decomposed.csv")[0] == expected


def test_categories_that_look_alike_are_named(tmp_path):
    write_lines(
        tmp_path / "a.csv", "town,label", *(f"{['Ashby', 'ashby', 'Derby'][i % 3]},{y}" for i, y in enumerate(Y))
    )
    assert '"Ashby" and "ashby" in "town" look alike' in result_of(tmp_path, "--data a.csv")[1]


@pytest.mark.parametrize(
    ("header", "separator"), [("leaf length  label  width", "  "), ("length;label;width", ","), ("a b,c,d", "\t")]
)
def test_a_header_that_does_not_fit_is_no_title(header, separator, tmp_path):
    rows = [separator.join([f"{x[0]:.2f}", str(y), str(i % 3)]) for i, (x, y) in enumerate(zip(X, Y, strict=True))]
    write_lines(tmp_path / "a.txt", header, *rows)
    assert "line 1" in refusal(tmp_path, "--data a.txt")


@pytest.mark.parametrize("form", ["table", "fixed"])
@pytest.mark.filterwarnings("ignore")
def test_pandas_columns_that_are_named_by_floats_keep_their_values(form, tmp_path):
    frame = need_module("pandas").DataFrame({400.5: X[:, 0], "age": X[:, 1], 401.5: X[:, 2], "y": Y})
    (frame if form == "table" else frame.rename(columns=str)).to_hdf(tmp_path / "a.h5", key="t", format=form)
    found = packed(tmp_path, "a.h5 --labels y")
    assert list(found["columns"]) == ["400.5", "age", "401.5"]
    np.testing.assert_array_equal(found["x"], X)


def test_the_levels_of_a_pandas_index_are_no_features(tmp_path):
    columns = {"site": np.arange(24) // 6, "visit": np.arange(24) % 6, "age": X[:, 0], "y": Y}
    need_module("pandas").DataFrame(columns).set_index(["site", "visit"]).to_hdf(
        tmp_path / "a.h5", key="t", format="table"
    )
    assert list(packed(tmp_path, "a.h5 --labels y")["columns"]) == ["age"]


@pytest.mark.parametrize(("training", "other"), [("us.h5", "ns.h5"), ("all.nc", "late.nc")])
@pytest.mark.parametrize("is_packed", [False, True])
def test_dates_in_another_unit_or_from_another_origin_are_the_same_dates(training, other, is_packed, tmp_path):
    paths = [DATES / training, DATES / other]
    if is_packed:
        for number, path in enumerate(paths):
            run(f"pack {path} --labels y --output {tmp_path}/{number}.h5")
            paths[number] = tmp_path / f"{number}.h5"
    options = f"--data {paths[0]} --test-data {paths[1]} --labels y --normalize standard --steps 300"
    accuracy = train(tmp_path / "run", options).summary["teams"][0]["test_accuracy"]
    assert accuracy == evaluate(f"--checkpoint {tmp_path}/run --data {paths[1]}")["accuracy"] == 1


def write_netcdf(path, units, kind="f4", fill=None, masked=False):
    with need_module("netCDF4").Dataset(path, "w") as file:
        file.createDimension("row", 24)
        values = file.createVariable("x", kind, "row", fill_value=fill)
        values.units, values[:] = (
            units,
            np.ma.masked_where(masked & (np.arange(24) == 5), np.abs(20 * X[:, 0]).astype(kind)),
        )
        file.createVariable("y", "i4", "row")[:] = Y


@pytest.mark.parametrize(("first", "second"), [("K", "kelvin"), ("m s-1", "m/s"), ("kg m**-2 s**-1", "kg/m^2/s")])
def test_a_unit_may_be_spelt_in_another_way(first, second, tmp_path):
    write_netcdf(tmp_path / "a.nc", first), write_netcdf(tmp_path / "b.nc", second)
    assert (
        result_of(tmp_path, "--data a.nc --test-data b.nc")[0] == result_of(tmp_path, "--data a.nc --test-data a.nc")[0]
    )


def test_units_that_cannot_be_converted_are_refused(tmp_path):
    write_netcdf(tmp_path / "a.nc", "K"), write_netcdf(tmp_path / "b.nc", "degC")
    for options in ["--data a.nc --test-data b.nc", "--data '*.nc'"]:
        assert 'is in "degC", but the training data\'s is in "K"' in refusal(tmp_path, options)
    assert (
        "Save both in one unit"
        in run("train --out run --data a.nc --data b.nc --sync average", 2, 2, cwd=tmp_path).error
    )


@pytest.mark.parametrize("kind", ["f4", "f8", "i2", "u2", "i4"])
def test_the_default_fill_is_missing_in_a_variable_that_is_not_filled(kind, tmp_path):
    write_netcdf(tmp_path / "a.nc", "K", kind, fill=False, masked=True)
    with need_module("netCDF4").Dataset(tmp_path / "a.nc") as file:
        assert file["x"][:].mask.sum() == 1
    assert "row 5" in refusal(tmp_path, "--data a.nc")


@pytest.mark.parametrize(
    ("options", "ranks"),
    [("--data a.h5 --test-data b.h5", None), ("--data '?.h5'", None), ("--data a.h5 --data b.h5 --sync average", 2)],
)
@pytest.mark.parametrize("part", ["samples", "labels"])
def test_axes_in_another_order_are_refused_though_the_model_flattens_them(part, options, ranks, tmp_path):
    values = np.random.default_rng(0).normal(size=(24, 2, 3))
    for name, stored in {"a": values, "b": values.swapaxes(1, 2)}.items():
        write_h5(tmp_path / f"{name}.h5", x=stored if part == "samples" else X, y=stored if part == "labels" else Y)
    assert f"has {part} of the shape [3, 2], but" in run(f"train --out run {options}", ranks, 2, cwd=tmp_path).error


def test_a_model_knows_the_shape_that_it_was_trained_on(tmp_path):
    values = np.random.default_rng(0).normal(size=(24, 2, 3))
    train(tmp_path / "run", f"--data {write_h5(tmp_path / 'a.h5', x=values, y=Y)}")
    flat, turned = (
        write_h5(tmp_path / f"{i}.h5", x=x, y=Y) for i, x in enumerate([values.reshape(24, 6), values.swapaxes(1, 2)])
    )
    assert json.loads(run(f"eval --json --checkpoint {tmp_path}/run --data {flat}").stdout)["rows"] == 24
    assert "of the shape [3, 2]" in run(f"eval --checkpoint {tmp_path}/run --data {turned}", expect=2).error
