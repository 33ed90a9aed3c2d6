"""s3:// against a real server."""

import base64
import hashlib
import re
import shutil

import pytest
from harness import Launch, RunFolder, make_rows, run, train, write_h5
from resuming import DATA, ONE_TEAM, assert_same_run, ckpt, contents, recipe, unbroken
from s3_server import KEY_ID, MEMBER, SECRET, Relay, Seaweed, ask
from servers import IMPATIENT, LOOPBACK, assert_keeps_the_contract, self_signed
from sites import SMALL, Sites, assert_sites_match_one_job


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    with Seaweed(tmp_path_factory.mktemp("seaweed")) as server:
        yield server.wait_until_ready()


@pytest.fixture
def s3(seaweed):
    with Relay(seaweed) as relay:
        yield relay


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A checkpoint of two parts."""
    return train(tmp_path_factory.mktemp("large"), f"{ONE_TEAM} --hidden 1200,1200 --steps 1").checkpoints[0]


def with_profile(s3, home, lines):
    (home / ".aws").mkdir(exist_ok=True)
    keys = f"aws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}"
    (home / ".aws/config").write_text(f"[default]\n{keys}\n{lines}\n")
    return {**s3.env, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "HOME": str(home)}


def fail_once(server, faults):
    """The first request that matches each pattern gets its fault."""
    left = dict(faults)
    server.fault = lambda request: next(
        (left.pop(text) for text in [*left] if re.search(text, request.requestline)), None
    )
    return left


def test_s3_keeps_the_contract(s3):
    assert_keeps_the_contract("s3://runs/contract", s3.env)
    assert any(line.startswith("PUT") and "partNumber=2" in line for line in s3.log)
    assert any(line.startswith("DELETE") and "uploadId" in line for line in s3.log), "a broken upload is aborted"


def test_a_multipart_upload_outlasts_failures_at_each_stage(s3):
    error_in_success = (200, {}, b"<Error><Code>InternalError</Code></Error>")
    left = fail_once(
        s3,
        {
            "first.uploads": 503,
            "first.partNumber=1": "drop",
            "first.partNumber=2": "lose the answer",
            "first.uploadId": error_in_success,
            "first.uploadId=": "lose the answer",
            "PUT .*/large": error_in_success,
            "GET /runs/flaky/": "cut the answer",
        },
    )
    assert_keeps_the_contract("s3://runs/flaky", s3.env, "ALargeFile*")
    assert not left


def test_a_wiped_run_resumes_from_s3_and_no_secret_is_kept(s3, tmp_path):
    out, command = tmp_path / "run", f"{ONE_TEAM} --checkpoint-every 5 --keep 2"
    said = run(f"train --out {out} {command} --steps 15 --mirror s3://runs/wiped", 2, env=s3.env).stderr
    assert s3.seaweed.content("wiped/checkpoints/checkpoint-000002.h5") == RunFolder(out).checkpoints[-1].read_bytes()
    shutil.rmtree(out)
    said += run(f"train --out {out} {command} --steps 20 --mirror s3://runs/wiped", 2, env=s3.env).stderr
    assert "checkpoint-000002.h5 at step 15" in said
    assert RunFolder(out).hashes == unbroken(f"{command} --steps 20", 2).hashes
    listed = ckpt("list s3://runs/wiped", env=s3.env)["checkpoints"]
    assert [(item["number"], item["step"]) for item in listed] == [(2, 15), (3, 20)]
    assert 'mirror = "s3://runs/wiped"' in (out / "config.toml").read_text()
    assert not any(SECRET.encode() in content for content in [said.encode(), *contents(out).values()])


def test_a_run_goes_to_s3_and_back_and_a_branch_starts_from_there(s3, tmp_path):
    source = unbroken(recipe(2), 2)
    ckpt(f"copy {source.path} s3://runs/copied", env=s3.env)
    ckpt(f"copy s3://runs/copied {tmp_path}/back", env=s3.env)
    assert_same_run(RunFolder(tmp_path / "back"), source)
    named = "--resume s3://runs/copied/checkpoints/checkpoint-000001.h5"
    assert train(tmp_path / "branch", f"{recipe(2)} {named}", 2, env=s3.env).hashes == source.hashes


def test_data_weights_and_checkpoints_are_read_from_s3(s3, tmp_path):
    x, y = make_rows()
    for number, rows in enumerate([slice(0, 70), slice(70, None)]):
        s3.seaweed.plant(f"shards/part-{number}.h5", write_h5(tmp_path / "part.h5", x=x[rows], y=y[rows]).read_bytes())
    start = unbroken(recipe(2), 2).checkpoints[0]
    s3.seaweed.plant("start.h5", start.read_bytes())
    remote = recipe(2).replace(str(DATA), "s3://runs/shards/*.h5") + " --init-from s3://runs/start.h5"
    expected = train(tmp_path / "local", f"{recipe(2)} --init-from {start}", 2)
    assert train(tmp_path / "remote", remote, 2, env=s3.env).hashes == expected.hashes

    score = f"eval --data {DATA} --json --checkpoint"
    scores = run(f"{score} s3://runs/start.h5", 2, env=s3.env).stdout
    assert scores == run(f"{score} {start}", 2).stdout.replace(str(start), "s3://runs/start.h5")
    run(f"export --checkpoint s3://runs/start.h5 --output {tmp_path}/start.safetensors", env=s3.env)
    s3.seaweed.plant("start.safetensors", (tmp_path / "start.safetensors").read_bytes())
    exported = f"{recipe(2)} --init-from s3://runs/start.safetensors"
    assert train(tmp_path / "exported", exported, 2, env=s3.env).hashes == expected.hashes


def test_the_parts_that_a_killed_job_left_are_aborted_and_those_of_others_are_not(s3, large, tmp_path):
    for name in ("checkpoint-000007.h5", "notes.h5"):
        s3.fault = lambda request: 503 if "uploadId" in request.path else None
        run(f"ckpt copy {large} s3://runs/parts/checkpoints/{name}", expect=3, env={**s3.env, **IMPATIENT})
    s3.heal()
    s3.log.clear()
    train(tmp_path / "run", f"{ONE_TEAM} --steps 1 --mirror s3://runs/parts", env=s3.env)
    aborted = [line.split("?")[0] for line in s3.log if "uploadId" in line]
    assert aborted == ["DELETE /runs/parts/checkpoints/checkpoint-000007.h5"]


def test_a_copy_aborts_the_parts_of_a_killed_one_and_spares_a_live_one(s3, large):
    def aborted():
        return [line.split("uploadId=")[1] for line in s3.log if line.startswith("DELETE") and "uploadId" in line]

    small, env = unbroken(recipe(2), 2).checkpoints[0], {**s3.env, "AWS_ACCESS_KEY_ID": MEMBER}
    s3.fault = lambda request: (s3.hold() or "drop") if "partNumber=2" in request.path else None
    with Launch(f"ckpt copy {large} s3://runs/team/killed/a.h5", env=s3.env) as launch:
        launch.wait_until(lambda: any("partNumber=2" in line for line in s3.log))
        upload = s3.log[-1].split("uploadId=")[1]
        ckpt(f"copy {small} s3://runs/team/killed/b.h5", env=s3.env)
        assert aborted() == []
    ckpt(f"copy {small} s3://runs/team/killed/b.h5", env=env)
    assert aborted() == [upload]
    assert s3.seaweed.names("team/killed") == ["b.h5"]


def test_each_upload_has_a_checksum_and_a_damaged_one_is_sent_again(s3, large):
    checksums, damaged = [], set()

    def damage_once(request):
        key = request.path.split("&uploadId")[0]
        if request.command != "PUT":
            return
        checksums.append(
            (request.headers["Content-MD5"], base64.b64encode(hashlib.md5(request.body).digest()).decode())
        )
        if key not in damaged:
            damaged.add(key)
            request.body = request.body[:-1] + bytes([request.body[-1] ^ 1])

    s3.fault = damage_once
    for name, source in [("small.h5", unbroken(recipe(2), 2).checkpoints[0]), ("large.h5", large)]:
        ckpt(f"copy {source} s3://runs/checked/{name}", env=s3.env)
        assert s3.seaweed.content(f"checked/{name}") == source.read_bytes()
    assert len(checksums) == 2 * len(damaged) and all(sent == true for sent, true in checksums)
    assert s3.seaweed.names("checked") == ["large.h5", "small.h5"]


@pytest.mark.parametrize("hides_missing_keys", [False, True], ids=["SeaweedFS", "403 for a missing key"])
def test_rights_on_one_prefix_are_enough(hides_missing_keys, s3, large, tmp_path):
    def as_amazon(request):
        answer = s3.answer(request)
        return (403, {}, b"") if answer[0] == 404 and request.command in ("HEAD", "GET") else answer

    if hides_missing_keys:
        s3.fault = as_amazon
    env, url = {**s3.env, "AWS_ACCESS_KEY_ID": MEMBER}, "s3://runs/team" + "/run" * hides_missing_keys
    first = train(tmp_path / "first", f"{recipe(1)} --keep 2 --mirror {url}", env=env)
    assert_same_run(train(tmp_path / "second", f"{recipe(1)} --keep 2 --mirror {url}", env=env), first)
    assert [item["step"] for item in ckpt(f"list {url}", env=env)["checkpoints"]] == [15, 20]
    ckpt(f"copy {large} {url}/large.h5", env=env)
    assert "does not exist" in run(f"ckpt list {url}/missing", expect=2, env=env).error
    assert "AccessDenied" in run("ckpt list s3://runs/other", expect=3, env=env).error


def test_a_file_that_may_not_be_read_is_not_taken_for_missing(s3):
    s3.seaweed.plant("closed/a.h5", b"content")
    s3.fault = lambda request: (403, {}, b"") if request.path == "/runs/closed/a.h5" else None
    assert "it exists, but" in run("ckpt list s3://runs/closed/a.h5", expect=3, env=s3.env).error


@pytest.mark.parametrize(
    ("style", "server", "host", "path"),
    [
        ("virtual", "localhost", "runs.localhost", "/styles/"),
        ("virtual", LOOPBACK, LOOPBACK, "/runs/styles/"),
        ("path", "localhost", "localhost", "/runs/styles/"),
    ],
)
def test_the_addressing_style_is_honoured(style, server, host, path, s3, tmp_path):
    env = with_profile(s3, tmp_path, f"s3 =\n  addressing_style = {style}")
    env["AWS_ENDPOINT_URL"] = env["AWS_ENDPOINT_URL"].replace(LOOPBACK, server)
    hosts = set()
    s3.fault = lambda request: hosts.add(request.headers["Host"].split(":")[0])
    source, name = unbroken(recipe(2), 2).checkpoints[0], f"{host}.h5"
    ckpt(f"copy {source} s3://runs/styles/{name}", env=env)
    assert hosts == {host} and f"PUT {path}{name}" in s3.log
    assert s3.seaweed.content(f"styles/{name}") == source.read_bytes()


def test_a_role_or_an_unknown_addressing_style_is_refused_before_any_request(s3, tmp_path):
    role = "arn:aws:iam::123456789012:role/lab"
    web_identity = {"AWS_ROLE_ARN": role, "AWS_WEB_IDENTITY_TOKEN_FILE": str(tmp_path / "token")}
    for lines, variables, words in [
        ("s3 =\n  addressing_style = host", {}, "must be path, virtual or auto"),
        ("", web_identity, "AWS_ROLE_ARN is set"),
        (f"role_arn = {role}\nsource_profile = default", {}, 'profile "default" has a role_arn'),
    ]:
        env = {**with_profile(s3, tmp_path, lines), **variables}
        assert words in run("ckpt list s3://runs", expect=2, env=env).error
    assert s3.log == []
    run("ckpt list s3://runs", env={**s3.env, "HOME": str(tmp_path)})  # The role's exported keys win.


def test_a_listing_goes_on_beyond_a_thousand_keys(s3):
    for number in range(1001):
        assert ask(s3.seaweed.filer_port, "POST", f"/buckets/runs/many/a-{number}/")[0] == 201  # A folder is quick.
    s3.seaweed.plant("many/checkpoint-000001.h5", unbroken(recipe(2), 2).checkpoints[1].read_bytes())
    assert [item["step"] for item in ckpt("list s3://runs/many", env=s3.env)["checkpoints"]] == [10]
    assert any("continuation-token" in line for line in s3.log)


@pytest.mark.parametrize("folder", ["lr=1e+3", "a b&c=%2B", "ünï~*"])
def test_a_folder_of_any_name_is_signed_in_paths_and_in_queries(folder, s3):
    s3.seaweed.plant(f"{folder}/checkpoint-000001.h5", unbroken(recipe(2), 2).checkpoints[1].read_bytes())
    assert [item["step"] for item in ckpt(f"list 's3://runs/{folder}'", env=s3.env)["checkpoints"]] == [10]


def test_an_error_that_would_come_again_is_not_retried(s3):
    s3.fault = lambda _: (200, {"Content-Length": "many"}, b"")
    assert "attempts" not in run("ckpt list s3://runs", expect=3, env=s3.env).error
    assert len(s3.log) == 1
    secure = {**s3.env, "AWS_ENDPOINT_URL": f"https://{LOOPBACK}:{s3.seaweed.port}"}
    assert "attempts" not in run("ckpt list s3://runs", expect=3, env=secure).error


def test_credentials_come_from_the_environment_or_a_profile(s3, tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text("[profile lab]\nregion = eu-north-1\nsts =\n  region = elsewhere\n")
    (tmp_path / ".aws/credentials").write_text(
        f"[default]\naws_access_key_id=other\naws_secret_access_key=wrong\n\n"
        f"[lab]\r\n# a note = 1\r\naws_access_key_id = {KEY_ID}\r\naws_secret_access_key = {SECRET}\r\n"
    )
    signatures = []
    s3.fault = lambda request: signatures.append(request.headers["Authorization"])
    without = {**s3.env, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    run("ckpt list s3://runs", env={**without, "HOME": str(tmp_path), "AWS_PROFILE": "lab"})
    assert "/eu-north-1/s3/" in signatures[0]
    for env, code, words in [
        ({**s3.env, "AWS_SECRET_ACCESS_KEY": "wrong-secret"}, 3, "SignatureDoesNotMatch"),
        (without, 3, "No credentials were found"),
        ({**s3.env, "AWS_SECRET_ACCESS_KEY": ""}, 2, "only one is set"),
        ({**without, "AWS_PROFILE": "missing"}, 2, 'profile "missing"'),
    ]:
        error = run("ckpt list s3://runs/ready", expect=code, env=env).error
        assert words in error and "wrong-secret" not in error
    assert "NoSuchBucket" in run("ckpt list s3://missing/run", expect=3, env=s3.env).error


def test_a_long_profile_name_and_session_token_are_read_whole(s3, tmp_path):
    profile, token = "123456789012_AdministratorAccess-of-the-imaging-laboratory", "IQoJb3JpZ2lu" * 100 + "=="
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        f"[{profile}]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\naws_session_token = {token}\n"
    )
    tokens = []
    s3.fault = lambda request: tokens.append(request.headers["x-amz-security-token"]) or (403, {}, b"")
    without = {**s3.env, "AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}
    run("ckpt list s3://runs", expect=3, env={**without, "HOME": str(tmp_path), "AWS_PROFILE": profile})
    assert set(tokens) == {token}


def test_a_bucket_in_another_region_is_followed(s3):
    moved = (301, {"x-amz-bucket-region": "ap-south-1"}, b"")
    s3.fault = lambda request: None if "/ap-south-1/" in request.headers["Authorization"] else moved
    assert ckpt("list s3://runs", env={**s3.env, **IMPATIENT}) == {"checkpoints": []}


def test_the_certificate_is_verified(seaweed, tmp_path):
    certificate = self_signed(tmp_path / "server.pem")
    with Relay(seaweed, certificate) as s3:
        assert "certificate" in run("ckpt list s3://runs", expect=3, env=s3.env).error
        assert s3.log == []
        run("ckpt list s3://runs", env={**s3.env, "AWS_CA_BUNDLE": str(certificate)})


@pytest.mark.parametrize("more", ["", "--min-sites 1"])
def test_sites_get_the_bits_of_one_job(more, s3, tmp_path):
    assert_sites_match_one_job(tmp_path, f"s3://runs/{tmp_path.name}", s3.env, more)


@pytest.mark.parametrize("way", ["ignores it", "refuses it"])
def test_a_store_without_atomic_creation_serves_only_sites_that_are_all_required(way, s3, tmp_path):
    def without_conditions(request):
        if "If-None-Match" not in request.headers:
            return None
        if way == "refuses it":
            return 501
        s3.seaweed.plant(request.path.removeprefix("/runs/"), request.body)
        return 200, {}, b""

    s3.fault = without_conditions
    sites = Sites(tmp_path, f"{SMALL} --sync average --steps 9", exchange=f"s3://runs/{tmp_path.name}", env=s3.env)
    assert "cannot create a file only if it is absent" in sites.run(0, "--min-sites 1", expect=2).error
    sites.run_all()


def test_sites_wait_out_a_full_store_but_not_wrong_credentials(s3, tmp_path):
    options = f"{SMALL} --sync average --sync-every 5 --steps 15"
    sites = Sites(tmp_path, options, exchange=f"s3://runs/{tmp_path.name}", env={**s3.env, **IMPATIENT})
    assert "403" in sites.run(0, env={**s3.env, "AWS_SECRET_ACCESS_KEY": "wrong"}, expect=3).error
    s3.fault = lambda request: 507 if request.command == "PUT" and "update-000002" in request.path else None
    with sites.launch(0) as north, sites.launch(1, "--site-timeout 2") as south:
        assert "after waiting for the exchange, which fails at round 2" in south.finish(75).stderr
        s3.heal()
        sites.run(1)
        assert "507" in north.finish().stderr
    assert sites.hashes == sites.as_one_job().hashes
