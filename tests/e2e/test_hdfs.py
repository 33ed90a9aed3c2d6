"""webhdfs:// against a real name node and data node."""

import re
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from harness import Launch, RunFolder, run, train
from hdfs_cluster import USER, Hdfs
from resuming import ONE_TEAM, assert_same_run, ckpt, recipe, unbroken
from servers import IMPATIENT, assert_keeps_the_contract
from sites import assert_sites_match_one_job


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory):
    with Hdfs(tmp_path_factory.mktemp("hdfs")) as cluster:
        yield cluster.start()


@pytest.fixture(scope="module")
def source():
    return unbroken(recipe(1), None)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A checkpoint of three blocks."""
    return train(tmp_path_factory.mktemp("large"), f"{ONE_TEAM} --hidden 900,900 --steps 1").checkpoints[0]


def test_hdfs_keeps_the_contract(hdfs):
    assert_keeps_the_contract(hdfs.url + "/contract", hdfs.env)


@pytest.mark.parametrize("more", ["", "--min-sites 1"])
def test_sites_get_the_bits_of_one_job(more, hdfs, tmp_path):
    assert_sites_match_one_job(tmp_path, f"{hdfs.url}/{tmp_path.name}", hdfs.env, more)


def test_a_wiped_run_resumes_from_hdfs(hdfs, source, tmp_path):
    out, mirror = tmp_path / "run", f"--mirror {hdfs.url}/wiped"
    ckpt(f"copy {source.path} {hdfs.url}/wiped", env=hdfs.env)
    assert hdfs.ask("DELETE", "/wiped/checkpoints/checkpoint-000003.h5", "DELETE")["boolean"]
    assert "at step 15" in run(f"train --out {out} {recipe(1)} --keep 2 {mirror}", env=hdfs.env).stderr
    assert hdfs.names("/wiped/checkpoints") == ["checkpoint-000002.h5", "checkpoint-000003.h5"]
    shutil.rmtree(out)
    ckpt(f"copy {hdfs.url}/wiped {out}", env=hdfs.env)
    assert_same_run(RunFolder(out), source)


def test_every_ckpt_command_takes_a_url(hdfs, source):
    url = f"{hdfs.url}/copy"
    ckpt(f"copy {source.path} {url}", env=hdfs.env)
    paths = [f"{url}/checkpoints/{path.name}" for path in source.checkpoints]
    assert ckpt(f"inspect {url}", env=hdfs.env) == {**ckpt(f"inspect {source.path}"), "path": paths[3]}
    assert hdfs.ask("POST", "/copy/checkpoints/checkpoint-000003.h5", "TRUNCATE", newlength=0)["boolean"]
    listed = ckpt(f"list {url}", env=hdfs.env)["checkpoints"]
    assert [(item["path"], item["step"]) for item in listed] == list(zip(paths, [5, 10, 15, None], strict=True))
    assert paths[3] in ckpt(f"verify {url}", expect=1, env=hdfs.env)["checkpoints"][3]["faults"][0]["error"]
    assert ckpt(f"prune {url} --keep 1", env=hdfs.env)["removed"] == paths[:2]
    assert hdfs.names("/copy/checkpoints") == ["checkpoint-000002.h5", "checkpoint-000003.h5"]


def test_a_percent_sign_names_no_other_file(hdfs, source):
    ckpt(f"copy {source.checkpoints[0]} '{hdfs.url}/marks/x y.h5'", env=hdfs.env)
    ckpt(f"copy {source.checkpoints[1]} {hdfs.url}/marks/plain.h5", env=hdfs.env)
    assert hdfs.ask("PUT", "/marks/plain.h5", "RENAME", destination="/marks/x%20y.h5")["boolean"]
    assert ckpt(f"inspect {hdfs.url}/marks/x%20y.h5", env=hdfs.env)["step"] == 10
    ckpt(f"copy {source.checkpoints[2]} {hdfs.url}/marks/%41/ü+50%.h5", env=hdfs.env)
    assert (hdfs.names("/marks"), hdfs.names("/marks/%2541")) == (["%41", "x y.h5", "x%20y.h5"], ["ü+50%.h5"])


def test_a_denied_write_is_one_line(hdfs, source):
    env = {**hdfs.env, "HADOOP_USER_NAME": "guest"}
    error = run(f"ckpt copy {source.checkpoints[0]} {hdfs.url}/denied.h5", expect=3, env=env).error
    assert "Permission denied: user=guest" in error and "attempts" not in error and "org.apache" not in error


def test_a_full_quota_is_named_and_nothing_is_left(hdfs, large, source):
    for folder in ("/space", "/names"):
        hdfs.ask("PUT", folder, "MKDIRS")
    hdfs.administer("-setSpaceQuota 9m /space")
    hdfs.administer("-setQuota 1 /names")
    for folder, file, words in [
        ("/space/run", large, "the space quota of /space is full"),
        ("/names", source.checkpoints[0], "of directory /names"),
    ]:
        error = run(f"ckpt copy {file} {hdfs.url}{folder}/a.h5", expect=3, env=hdfs.env).error
        assert words in error and "larger quota" in error and "attempts" not in error
        assert hdfs.names(folder) == []


def test_a_write_waits_for_the_end_of_safe_mode(hdfs, source):
    # A data node hangs up on a long upload that it refuses, and its reason may then be lost.
    command = f"ckpt copy {source.checkpoints[0]} {hdfs.url}/safe/a.h5"
    hdfs.administer("-safemode enter")
    with Launch(command, env=hdfs.env) as launch:
        try:
            assert "safe mode" in run(command, expect=3, env={**hdfs.env, **IMPATIENT}).error
            launch.wait_until(lambda: "safe mode" in launch.stderr)
        finally:
            hdfs.administer("-safemode leave")
        assert len(launch.finish().lines("warning: ")) == 1
    assert hdfs.names("/safe") == ["a.h5"]


def test_a_job_says_when_its_token_lapses(hdfs, tmp_path):
    """Without Kerberos, this name node issues tokens but does not check them, and takes their holder for a guest."""
    token = hdfs.ask("GET", "/", "GETDELEGATIONTOKEN", renewer=USER)["Token"]["urlString"]
    expiry = hdfs.ask("PUT", "/", "RENEWDELEGATIONTOKEN", token=token)["long"]
    hdfs.ask("PUT", "/open", "MKDIRS", permission=777)
    env = {**hdfs.env, "WEBHDFS_DELEGATION_TOKEN": token}
    result = run(f"train --out {tmp_path} {ONE_TEAM} --steps 2 --mirror {hdfs.url}/open/run", env=env)
    (notice,) = result.lines("The delegation token")
    issued, last = (
        datetime.fromisoformat(text).replace(tzinfo=UTC) for text in re.findall(r"at (\S+ \S+) UTC", notice)
    )
    assert (issued + timedelta(days=1)).timestamp() == pytest.approx(expiry / 1000, abs=300)
    assert last - issued == timedelta(days=7) and token not in result.stderr


def test_a_copy_removes_what_another_node_left_a_day_ago(hdfs, source):
    old, recent = (f".{name}.h5.0123456789abcdef-77.0123456789abcdef.codistill-tmp" for name in ("old", "recent"))
    for name in (old, recent):
        ckpt(f"copy {source.checkpoints[0]} {hdfs.url}/left/checkpoints/{name}", env=hdfs.env)
    hdfs.ask("PUT", f"/left/checkpoints/{old}", "SETTIMES", modificationtime=int(time.time() - 25 * 3600) * 1000)
    ckpt(f"copy {source.path} {hdfs.url}/left", env=hdfs.env)
    assert hdfs.names("/left/checkpoints") == [recent, *(path.name for path in source.checkpoints)]
