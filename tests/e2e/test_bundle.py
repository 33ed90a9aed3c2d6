"""jobs/bundle.sh, and jobs/gpu_test.sh from a bundle."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import BUILD, FASHION_MNIST, MPIRUN, ON_GPUS, ROOT, RunFolder, run, shell
from resuming import require

pytestmark = pytest.mark.skipif(
    Path(shutil.which(MPIRUN)).resolve() != Path("/usr/bin/orterun"), reason="a bundle carries Debian 12's Open MPI"
)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    said = shell(f"XZ_OPT=-0 {ROOT}/jobs/bundle.sh {BUILD} packed.tar.xz && tar -xf packed.tar.xz", folder).stdout
    assert re.search(r"needs glibc 2\.\d+", said)
    assert (folder / "packed.tar.xz").stat().st_size < 40e6
    return folder / "codistill-bundle"


@pytest.mark.skipif(ON_GPUS, reason="that root has no driver")
@pytest.mark.skipif(not FASHION_MNIST.exists(), reason="needs Fashion-MNIST")
def test_the_main_job_runs_in_a_root_with_nothing_but_a_shell_and_the_c_library(bundle, tmp_path):
    require("unshare --mount --net true && command -v ip", "the right to make namespaces, and iproute2")
    job = "mpirun -n 2 codistill train --data /data --distill weights --distill-burn-in 200 --steps 250 --out /tmp/run"
    shell(
        f"""
        programs="/bin/sh /bin/bash /usr/bin/dirname"
        glibc=$(ldd {bundle}/lib/* | grep -oE '/[^ ]*/lib(c|m|dl|rt|pthread|resolv|util)\\.so[.0-9]*')
        theirs=$(ldd $programs | grep -oE ' /[^ ]+|/lib64/[^ ]+')
        cp -L --parents $(printf '%s\\n' $programs $glibc $theirs | sort -u) .
        mkdir proc sys dev tmp data bundle
        unshare --mount --net sh -ec '
          ip link set lo up
          for folder in proc sys dev; do mount --rbind /$folder $folder; done
          mount --bind -o ro {FASHION_MNIST} data
          mount --bind -o ro {bundle} bundle
          env -i $(command -v chroot) . /bin/bash -c "source /bundle/activate && {job}"'
        """,
        tmp_path,
    )
    assert not [path for path in tmp_path.rglob("*.so*") if re.search("mpi|hdf5|stdc", path.name)]
    accuracies = [team["test_accuracy"] for team in RunFolder(tmp_path / "tmp/run").summary["teams"]]
    assert len(accuracies) == 2 and min(accuracies) > 0.75


# The reference cases have tests of their own. One of each kind of model shows that a bundle has what they need.
ONE_OF_EACH_KIND = """
import pytest

def pytest_runtest_setup(item):
    if item.callspec.params["name"] not in ("adam", "weights", "2d-batch", "gpt2-adamw"):
        pytest.skip("another case stands for it")
"""


def gpu_test(bundle, parts, cwd, python, expect=0, **settings):
    env = {"TORCH_PYTHON": str(python), **settings}
    return run(parts, expect=expect, executable=bundle / "jobs/gpu_test.sh", cwd=cwd, env=env)


def test_gpu_test_runs_its_parts_from_a_bundle_and_adds_each_to_the_report(bundle, tmp_path):
    gpu_test(bundle, "check", tmp_path, "no-python-is-needed")
    (tmp_path / "one_of_each_kind.py").write_text(ONE_OF_EACH_KIND)
    gpu_test(bundle, "reference", tmp_path, sys.executable, PYTEST_PLUGINS="one_of_each_kind")
    report = (tmp_path / "gpu-report.md").read_text()
    assert ("nothing below has run on a GPU" in report) != ON_GPUS
    assert "codistill works on 1" in report and "4 passed, 24 skipped" in report and "[  PASSED  ]" in report
    assert report.count("Everything passed.") == 2


def test_gpu_test_names_what_failed_and_refuses_an_unknown_part(bundle, tmp_path):
    assert "Failed: Kill and resume" in gpu_test(bundle, "resume", tmp_path, "false", expect=1).stdout
    for typed in ("ncl", "'check reference'"):
        assert "The parts are: check reference" in gpu_test(bundle, typed, tmp_path, "false", expect=2).error
    assert "the default model beside PyTorch" in gpu_test(bundle, "--help", tmp_path, "false").stdout


def test_each_activation_looks_for_cudas_libraries_in_the_python_that_is_named_then(bundle, tmp_path):
    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    script = f"""
        TORCH_PYTHON=false source {bundle}/activate
        PYTHONPATH={tmp_path} TORCH_PYTHON={sys.executable} source {bundle}/activate
        mpirun -n 1 printenv LD_LIBRARY_PATH
    """
    assert f"{tmp_path}/nvidia/cu13/lib" in shell(script).stdout.strip().split(":")
    assert {"codistill", "libopenmpi3", "zlib1g"} < {path.name for path in (bundle / "licences").iterdir()}


def test_a_folder_without_a_build_is_refused(tmp_path):
    assert "Build it first" in run(str(tmp_path), expect=2, executable=ROOT / "jobs/bundle.sh").error
