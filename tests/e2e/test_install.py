"""What `cmake --install`, CPack and the quick start leave a user with."""

import os
import re
import subprocess

import pytest
from harness import BUILD, FASHION_MNIST, MPIRUN, ROOT, RunFolder, cached, need_program, run, shell, train
from manual import all_commands, options_of, subcommands_of


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("installed")
    shell(f"{cached('CMAKE_COMMAND')} --install {BUILD} --prefix {folder}/first")
    return (folder / "first").rename(folder / "moved")


def test_the_installed_program_trains_an_installed_example_from_another_folder(prefix, data, tmp_path):
    jobs = prefix / "share/codistill/jobs"
    arguments = f"--config {jobs}/two_teams.toml --data {data} --epochs 2"
    installed = train(tmp_path / "installed", arguments, 2, executable=prefix / "bin/codistill", cwd=tmp_path)
    assert installed.hashes == train(tmp_path / "built", arguments, 2).hashes
    assert {"check.sbatch", "check_gpu.sbatch", "train_cpu.sbatch", "train_gpu.sbatch"} < {
        path.name for path in jobs.iterdir()
    }


def test_nothing_installed_refers_to_the_sources_or_the_build(prefix):
    loaded = shell(f"readelf --dynamic {prefix}/bin/codistill").stdout
    for text in [loaded, *(path.read_text() for path in prefix.rglob("*.cmake"))]:
        text = text.replace(str(BUILD / "tools"), "")
        assert f"{ROOT}/" not in text and f"{BUILD}/" not in text


def test_an_outside_program_makes_teams_and_sums_a_view(prefix, tmp_path):
    cmake, sources = cached("CMAKE_COMMAND"), ROOT / "tests/e2e/outside"
    compiler = f"-DCMAKE_CXX_COMPILER={cached('CMAKE_CXX_COMPILER')} '-DCMAKE_CXX_FLAGS={cached('CMAKE_CXX_FLAGS')}'"
    shell(f"{cmake} -S {sources} -B . -G '{cached('CMAKE_GENERATOR')}' {compiler} -Dcodistill_ROOT={prefix}", tmp_path)
    shell(f"{cmake} --build .", tmp_path)
    result = run("", 4, executable=tmp_path / "team_sums")
    assert sorted(result.stdout.splitlines()) == ["team 0: 1", "team 1: 5"]


def completions(prefix, *lines):
    """What Tab offers at the end of each line."""
    script = f"PATH={prefix}/bin:$PATH; source {prefix}/share/bash-completion/completions/codistill; set +e\n"
    script += "function=$(complete -p codistill | awk '{print $(NF - 1)}')\n"
    for line in lines:
        words = " ".join(f"'{word}'" for word in re.split(" +", line.replace("=", " = ")))
        script += f"COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); $function; echo ${{COMPREPLY[@]}}\n"
    return [set(line.split()) for line in shell(script).stdout.splitlines()]


def test_completion_offers_every_command_and_option(prefix):
    commands = all_commands()
    assert completions(prefix, *(f"codistill {c} --" for c in commands)) == [options_of(c) for c in commands]
    assert completions(prefix, *(f"codistill {c} " for c in commands)) == [set(subcommands_of(c)) for c in commands]


def test_completion_offers_choices_and_leaves_paths_to_bash(prefix):
    expected = {
        "codistill tr": {"train"},
        "codistill ckpt prune run --dr": {"--dry-run"},
        "codistill train --data x --distill ": {"none", "weights", "logit"},
        "codistill train --optimizer=ad": {"adam", "adamw"},
        "codistill train --resume ": {"auto", "never"},
        "codistill train --data ": set(),
        "codistill nonsense ": set(subcommands_of("")),
    }
    assert completions(prefix, *expected) == list(expected.values())


def owner_of(path):
    """The Debian package that a file came from. A BLAS is reached through links that no package owns."""
    for spelling in [path, f"/usr{path}", path.removeprefix("/usr"), os.path.realpath(path)]:
        found = subprocess.run(["dpkg-query", "--search", spelling], capture_output=True, text=True)
        if found.returncode == 0:
            # Programs depend on libopenblas0, which any of its three builds provides.
            return re.sub(r"-(pthread|openmp|serial)$", "", found.stdout.split(":")[0])
    return None


def test_the_debian_package_names_what_it_needs_and_trains_where_it_is_unpacked(data, tmp_path):
    if not cached("MPI_CXX_COMPILER").startswith("/usr/bin/") or not MPIRUN.startswith(("/usr/bin/", "mpi")):
        pytest.skip("only a build against Debian's libraries can be packaged for Debian")
    need_program("dpkg-shlibdeps")
    shell(f"{cached('CMAKE_CPACK_COMMAND')} --config {BUILD}/CPackConfig.cmake -B .", tmp_path)
    shell("for package in *.deb; do dpkg-deb --extract $package ${package%%_*}; done", tmp_path)
    program = tmp_path / "codistill/usr/bin/codistill"

    depends = shell("dpkg-deb --field codistill_*.deb Depends", tmp_path).stdout
    named = set(re.findall(r"(?:^|[,|] )([\w.+-]+)", depends))
    needed = re.findall(r"NEEDED.*\[(.*)\]", shell(f"readelf --dynamic {program}").stdout)
    loaded = dict(re.findall(r"(\S+) => (\S+)", shell(f"ldd {program}").stdout))
    assert {owner_of(loaded[name]) for name in needed if name in loaded} | {"openmpi-bin"} <= named
    assert not any(name.endswith("-dev") for name in named)
    assert list(tmp_path.glob("libcodistill-dev/usr/lib*/**/codistillConfig.cmake"))

    assert train(tmp_path / "run", f"--data {data}", 2, executable=program, cwd=tmp_path).summary["steps"] == 10


@pytest.mark.skipif(BUILD != ROOT / "build", reason="jobs/quickstart.sh would make a build of its own")
@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Fashion-MNIST")
def test_the_quick_start_trains_two_sites_from_any_folder(tmp_path):
    shell(f"{ROOT}/jobs/quickstart.sh --steps 250 --out {tmp_path}/run", tmp_path)
    accuracies = [RunFolder(tmp_path / name).summary["teams"][0]["test_accuracy"] for name in ("run", "run-site-1")]
    assert len(set(accuracies)) == 1 and min(accuracies) > 0.75
