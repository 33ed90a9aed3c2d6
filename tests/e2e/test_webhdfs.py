"""What test_hdfs.py cannot show of WebHDFS, and what all transfers share: retries, timeouts, TLS and secrets."""

import os
from pathlib import Path
from urllib.parse import unquote, unquote_plus

import pytest
from harness import Launch, run, train
from resuming import ONE_TEAM, ckpt, contents, recipe, unbroken
from servers import IMPATIENT, LOOPBACK, assert_keeps_the_contract, self_signed
from webhdfs_server import WebHdfs, refusal

TOKEN = "JQAIaG9y-secret_token"


@pytest.fixture
def hdfs():
    with WebHdfs() as server:
        server.put("/run/checkpoint-000001.h5", unbroken(recipe(1), None).checkpoints[1].read_bytes())
        yield server


@pytest.mark.parametrize("basic", [False, True], ids=["name node that pages", "gateway over TLS"])
def test_webhdfs_keeps_the_contract(basic, tmp_path):
    certificate = self_signed(tmp_path / "server.pem") if basic else None
    with WebHdfs(certificate, basic=basic) as hdfs:
        assert_keeps_the_contract(hdfs.url + "/contract", {**hdfs.env, "CURL_CA_BUNDLE": str(certificate or "")})
        assert any("startAfter" in line for line in hdfs.log) != basic
        assert hdfs.users == {"tester"}


def test_dropped_connections_and_server_errors_are_tried_again(hdfs):
    standby = refusal(403, "StandbyException", "Operation category READ is not supported in state standby")
    hdfs.fail_in_turn(["drop", 503, "lose the answer", 500, "cut the answer", standby], every=7)
    assert_keeps_the_contract(hdfs.url + "/flaky", hdfs.env, "AFileIsWritten*")


@pytest.mark.parametrize("basic", [False, True])
def test_a_rename_whose_answer_is_lost_loses_no_file(basic, tmp_path):
    source = unbroken(recipe(1), None).checkpoints[0]
    with WebHdfs(basic=basic) as hdfs:
        faults = iter(["lose the answer"])
        hdfs.fault = lambda request: next(faults, None) if "RENAME" in request.path else None
        run(f"ckpt copy {source} {hdfs.url}/a.h5", env=hdfs.env)
        assert (hdfs.names("/"), hdfs.files["/a.h5"]) == (["a.h5"], source.read_bytes())


def test_each_failure_is_one_clear_error(hdfs):
    def error_of(path, **settings):
        return run(f"ckpt list {hdfs.url}{path}", expect=3, env={**hdfs.env, **settings}).error

    hdfs.fault = lambda _: 503
    assert f"{hdfs.url}/run in 2 attempts: the server answered 503" in error_of("/run", CODISTILL_STORAGE_ATTEMPTS="2")
    hdfs.fault = lambda _: 404
    assert "not as WebHDFS does" in error_of("/run")
    hdfs.fault = lambda _: (200, {}, b'{"FileStatus": {"length": "long"}}')
    assert "lacks a field" in error_of("/run")
    hdfs.fault = hdfs.hold
    assert "silent for 0.2 s" in error_of("/run", CODISTILL_STORAGE_TIMEOUT="200ms", **IMPATIENT)


def test_certificates_and_their_names_are_verified(hdfs, tmp_path):
    right, wrong = self_signed(tmp_path / "right.pem"), self_signed(tmp_path / "wrong.pem", "DNS:other.invalid")
    for certificate, trusted in [(right, ""), (wrong, wrong)]:
        with WebHdfs(certificate) as server:
            env = {**server.env, "CURL_CA_BUNDLE": str(trusted)}
            assert "certificate" in run(f"ckpt list {server.url}/", expect=3, env=env).error
            assert server.log == []
    with WebHdfs(right) as server:
        server.put("/a.h5", b"content")
        server.data_node = hdfs.data_node
        env = {**server.env, "CURL_CA_BUNDLE": str(right)}
        assert "not encrypted" in run(f"ckpt verify {server.url}/a.h5", expect=3, env=env).error
        assert hdfs.log == []


def test_a_token_reaches_the_server_and_nothing_else(tmp_path):
    with WebHdfs(token=TOKEN) as hdfs:
        said = run(f"train --out {tmp_path} {ONE_TEAM} --steps 2 --mirror {hdfs.url}/run", env=hdfs.env).stderr
        assert "checkpoint-000000.h5" in hdfs.names("/run/checkpoints")
        hdfs.token = "renewed"
        error = run(f"ckpt list {hdfs.url}/run", expect=3, env=hdfs.env).error
        assert "401 SecurityException" in error and "WEBHDFS_DELEGATION_TOKEN" in error
        everything = [(said + error).encode(), *contents(tmp_path).values(), *filter(None, hdfs.files.values())]
        assert not any(TOKEN.encode() in content for content in everything)


def test_a_url_that_cannot_be_used_is_explained_without_its_secret(hdfs, tmp_path):
    address = f"{LOOPBACK}:{hdfs.port}"
    start = f"train --out {tmp_path}/run {ONE_TEAM}"
    for command, words in [
        (f"ckpt list hdfs://{address}/run", "webhdfs://HOST:9870"),
        (f"ckpt list ftp://me:{TOKEN}@{address}/run", "has the scheme ftp://"),
        (f"ckpt copy webhdfs://me:{TOKEN}@{address}/run {tmp_path}", "password"),
        (f"{start} --mirror {hdfs.url}/run?delegation={TOKEN}", "WEBHDFS_DELEGATION_TOKEN"),
        (f"{start} --resume webhdfs://me:a/{TOKEN}@{address}/a.h5", "password"),
    ]:
        result = run(command, expect=2, env=hdfs.env)
        assert words in result.error and TOKEN not in result.stderr
    assert hdfs.log == [] and list(tmp_path.iterdir()) == []


def test_a_checkpoint_that_cannot_be_fetched_is_not_called_damaged(hdfs):
    hdfs.fault = lambda request: 503 if "OPEN" in request.path else None
    assert "503" in run(f"ckpt verify {hdfs.url}/run", expect=3, env={**hdfs.env, **IMPATIENT}).error


def twice(path):
    return unquote_plus(unquote(path))


@pytest.mark.parametrize(("name", "misread"), [("x%20y.h5", "x y.h5"), ("lr=1e+3.h5", "lr=1e 3.h5")])
def test_a_server_that_misreads_a_path_never_gives_or_changes_another_file(name, misread, hdfs, tmp_path):
    first, second = unbroken(recipe(1), None).checkpoints[:2]
    hdfs.put(f"/{misread}", first.read_bytes())
    hdfs.data_node_decodes = twice
    ckpt(f"copy {second} {hdfs.url}/{name}", env=hdfs.env)
    assert ckpt(f"inspect {hdfs.url}/{name}", env=hdfs.env)["step"] == 10
    before = dict(hdfs.files)
    assert (before[f"/{name}"], before[f"/{misread}"]) == (second.read_bytes(), first.read_bytes())

    hdfs.data_node_decodes = lambda path: twice(unquote(path))
    assert "the data node may take" in run(f"ckpt inspect {hdfs.url}/{name}", expect=3, env=hdfs.env).error
    hdfs.name_node_decodes = twice
    for command in (f"inspect {hdfs.url}/{name}", f"copy {second} {hdfs.url}/{name}-new/"):
        assert "the name node may take" in run(f"ckpt {command}", expect=3, env=hdfs.env).error
    assert hdfs.files == before


def test_behind_a_gateway_that_hides_names_a_percent_sign_is_refused_and_a_plus_is_not(hdfs):
    hdfs.fault = lambda request: refusal(404, "FileNotFoundException", "") if "probe" in request.path else None
    for name in ("a%20b.h5", "a+b.h5"):
        hdfs.put(f"/{name}", hdfs.files["/run/checkpoint-000001.h5"])
    assert 'with "%"' in run(f"ckpt inspect {hdfs.url}/a%20b.h5", expect=3, env=hdfs.env).error
    assert ckpt(f"inspect {hdfs.url}/a+b.h5", env=hdfs.env)["step"] == 10


def test_a_lapsed_token_is_explained_and_not_tried_again(hdfs):
    # Hadoop 2.7.3 issued this one to a cluster of the tests.
    token = "IAAGdGVzdGVyBnRlc3RlcgCKAaLGgi1zigGi6o6xcwECFJFTxUxd9ziDZj0Xdb6WSEDJxP7zEldFQkhERlMgZGVsZWdhdGlvbg8xMjcuMC4wLjE6NDM4OTM"  # noqa: E501
    lapsed = "token (HDFS_DELEGATION_TOKEN token 1 for tester) is expired"
    wrapped = f"Failed to obtain user group information: SecretManager$InvalidToken: {lapsed}"
    for answer, given, has_dates in [
        (refusal(403, "InvalidToken", lapsed), token, True),
        (refusal(403, "SecurityException", wrapped), token, True),
        (refusal(403, "IOException", lapsed), token[:24], False),
    ]:
        hdfs.fault = lambda _, answer=answer: answer
        error = run(f"ckpt list {hdfs.url}/run", expect=3, env={**hdfs.env, "WEBHDFS_DELEGATION_TOKEN": given}).error
        assert "has lapsed" in error and "WEBHDFS_DELEGATION_TOKEN" in error and given not in error
        assert ("issued at 2026-12-30 10:32 UTC" in error) == has_dates
    assert len(hdfs.log) == 3


def test_a_copy_removes_what_a_killed_one_left_and_spares_a_live_one(hdfs):
    """The rename is held, so that the temporary file stays for as long as the test needs."""
    source = unbroken(recipe(1), None).checkpoints[0]
    hdfs.fault = lambda request: (hdfs.hold() or "drop") if "RENAME" in request.path else None
    with Launch(f"ckpt copy {source} {hdfs.url}/kept/a.h5", env=hdfs.env) as launch:
        launch.wait_until(lambda: any("RENAME" in line for line in hdfs.log))
        hdfs.heal()
        (temporary,) = hdfs.names("/kept")
        ckpt(f"copy {source} {hdfs.url}/kept/b.h5", env=hdfs.env)
        assert hdfs.names("/kept") == [temporary, "b.h5"]
    ckpt(f"copy {source} {hdfs.url}/kept/a.h5", env=hdfs.env)
    assert hdfs.names("/kept") == ["a.h5", "b.h5"]


def test_a_listing_fetches_only_the_start_of_a_large_checkpoint(hdfs, tmp_path):
    large = train(tmp_path, f"{ONE_TEAM} --hidden 400,400 --steps 2").checkpoints[0].read_bytes()
    hdfs.put("/large.h5", large)
    assert ckpt(f"list {hdfs.url}/large.h5", env=hdfs.env)["checkpoints"][0]["step"] == 2
    (length,) = {int(line.split("length=")[1].split("&")[0]) for line in hdfs.log if "OPEN" in line}
    assert length < len(large) / 5


def test_the_download_of_a_killed_process_is_removed_by_the_next(hdfs, tmp_path):
    env = {**hdfs.env, "TMPDIR": str(tmp_path)}
    hdfs.fault = lambda request: hdfs.hold() if "OPEN" in request.path else None
    with Launch(f"ckpt verify {hdfs.url}/run", env=env) as launch:
        launch.wait_until(lambda: any("OPEN" in line for line in hdfs.log))
        hdfs.heal()
        (held,) = os.listdir(tmp_path)
        run(f"ckpt verify {hdfs.url}/run", env=env)
        assert os.listdir(tmp_path) == [held] and os.listdir(Path(tmp_path, held)) == ["checkpoint-000001.h5"]
    run(f"ckpt verify {hdfs.url}/run", env=env)
    assert os.listdir(tmp_path) == []
