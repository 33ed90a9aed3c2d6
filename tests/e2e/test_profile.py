"""--profile, and the regions that Kokkos Tools see."""

import re

import pytest
from harness import BUILD, Launch, RunFolder, run, train
from texts import GPT2, write_text


@pytest.fixture
def options(tmp_path):
    return f"--data {write_text(tmp_path / 'text.txt')} {GPT2} --steps 5 --distill weights"


def test_each_part_of_a_step_is_counted_and_printed(options, tmp_path):
    result = run(f"train --out {tmp_path}/run {options} --profile", 4)
    summary = RunFolder(tmp_path / "run").summary
    calls = {entry["name"]: entry["calls"] for entry in summary["profile"]}
    # Two layers, and a final norm.
    assert (calls["attention forward"], calls["attention backward"], calls["layer norm forward"]) == (
        5 * 2,
        5 * 2,
        5 * 5,
    )
    assert (calls["loss"], calls["optimizer"], calls["wait for gradients"]) == (5, 5, 5)
    assert {"data", "peers", "wait for weights", "wait for other teams"} < set(calls)

    total = sum(entry["seconds"] for entry in summary["profile"])
    for entry in summary["profile"]:
        share = re.search(rf"^ *{entry['name']}  .*?([\d.]+)%", result.stdout + result.stderr, re.MULTILINE)[1]
        assert float(share) == pytest.approx(100 * entry["seconds"] / total, abs=0.06)

    plain = train(tmp_path / "plain", options, 4)
    assert plain.hashes == [team["weights_hash"] for team in summary["teams"]] and "profile" not in plain.summary


def test_a_run_that_is_stopped_prints_its_profile(data, tmp_path):
    with Launch(f"train --out {tmp_path} --data {data} --steps 1e8 --checkpoint-every 1e8 --profile") as job:
        job.wait_until(lambda: "epoch" in job.stderr and (tmp_path / "metrics.jsonl").exists())
        job.process.terminate()
        assert re.search(r"^linear backward +[\d.]+%", job.finish(75).stdout, re.MULTILINE)


def test_a_kokkos_tool_sees_the_same_names(options, tmp_path):
    tool = dict.fromkeys(["KOKKOS_PROFILE_LIBRARY", "KOKKOS_TOOLS_LIBS"], f"{BUILD}/tests/faults/kokkos_tool.so")
    regions = run(f"train --out {tmp_path}/tool {options}", 2, env=tool).lines("region ")
    profile = train(tmp_path / "profile", f"{options} --profile", 2).summary["profile"]
    assert {f"region {entry['name']}" for entry in profile} - set(regions) == {"region other"}
