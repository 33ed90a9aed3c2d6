"""Compares the Spack recipe and environment with the build files. A mock of Spack records what the recipe declares."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

import pytest
from harness import MPI_ENVIRONMENT, MPIRUN, ROOT

RECIPE = ROOT / "jobs/spack_repo/codistill/packages/codistill/package.py"
OPTIONS = re.findall(r"^option\(.*", (ROOT / "CMakeLists.txt").read_text(), re.M)
# Spack's name for what CMake looks for, unless it is the same in lower case, less "lib" or a variable's suffix.
SPACK_NAMES = {"zlib": "zlib-api", "isal": "isa-l", "dnnl": "onednn", "cudatoolkit": "cuda"}
SPACK_NAMES |= {"deflate": "libdeflate", "zip": "libzip", "nlohmann_json": "nlohmann-json"}
SPACK_NAMES |= {"cudnn_frontend": "cudnn-frontend", "pcre2-8": "pcre2"}
# The C library, a matrix library for which the recipe has no variant, and the Kokkos inside Debian's Trilinos.
NOT_FROM_SPACK = {"threads", "blas", "cblas", "kokkos_core"}


class CMakePackage:
    def define(self, name, value):
        return f"-D{name}={value}"

    def define_from_variant(self, name, variant):
        return self.define(name, f"<{variant}>")


def which(program, required):
    def run(*arguments, extra_env=None):
        inherited = {name: value for name, value in (os.environ | MPI_ENVIRONMENT).items() if name[-5:] != "_ROOT"}
        subprocess.run([program, *arguments], env=inherited | (extra_env or {}), check=True, timeout=60)

    return run


@pytest.fixture
def recipe():
    spack = mock.Mock(which=which, CMakePackage=CMakePackage)
    spack.CudaPackage = type("CudaPackage", (), {"cuda_arch_values": ["80", "87", "90", "90a", "100", "103", "120"]})
    modules = ["spack.package", "spack_repo.builtin.build_systems.cmake", "spack_repo.builtin.build_systems.cuda"]
    with mock.patch.dict(sys.modules, dict.fromkeys(modules, spack)):
        package = runpy.run_path(str(RECIPE))["Codistill"]()
    package.spec = mock.MagicMock()
    return SimpleNamespace(package=package, spack=spack)


def version(text):
    return tuple(map(int, re.findall(r"\d+", text or "")))


def specs_for(directive, variants):
    """The specs of a directive's calls that apply to a build with these variants."""
    return [call.args[0] for call in directive.call_args_list if set(call.kwargs.get("when", "").split()) <= variants]


def oldest_versions(recipe, variants):
    oldest = defaultdict(tuple)
    for spec in specs_for(recipe.spack.depends_on, variants):
        name, lowest = re.match(r"([\w-]+)(?:@([\d.]+))?", spec).groups()
        oldest[name] = max(oldest[name], version(lowest))
    return dict(oldest)


def searches_of_cmake():
    """Spack's name, the oldest version, and the variant that needs it, for each search in lib/cmake."""
    for file in ["Dependencies", "KokkosTarget", "CudaTarget"]:
        variant = None
        for line in (ROOT / f"lib/cmake/{file}.cmake").read_text().splitlines():
            if block := re.match(r"if\(CODISTILL_(\w+)\)|endif", line):
                variant = block[1] and f"+{block[1].lower()}"
            if search := (
                re.search(r"find_package\((\w+) ?([\d.]*)", line)
                or re.search(r"pkg_check_modules\(.* (?:lib)?([\w-]+)(?:>=([\d.]+))?\)", line)
                or re.search(r"find_(?:path|library)\((\w+?)_(?:INCLUDE_DIR|LIBRARY)()", line)
            ):
                name = SPACK_NAMES.get(search[1].lower(), search[1].lower())
                yield name, version(search[2]), "~cuda" if name == "onednn" else "+cuda" if "Cuda" in file else variant


def test_the_recipe_declares_every_library_that_cmake_looks_for(recipe):
    searches = [search for search in searches_of_cmake() if search[0] not in NOT_FROM_SPACK]
    assert {"hdf5", "xxhash", "fp16", "onnx", "kokkos", "cudnn"} < {name for name, _, _ in searches}
    for name, oldest, variant in searches:
        declared = oldest_versions(recipe, {variant})
        assert name in declared, f"the recipe needs depends_on({name!r}, when={variant!r})"
        assert declared[name] >= oldest, name


def test_utf8proc_is_new_enough_to_install_its_file_for_pkg_config(recipe):
    assert oldest_versions(recipe, set())["utf8proc"] >= (2, 7)


def test_the_recipe_sets_only_options_that_exist_and_passes_on_its_variants(recipe):
    arguments = " ".join(recipe.package.cmake_args())
    assert set(re.findall(r"-D(CODISTILL_\w+)", arguments)) <= set(re.findall(r"\((\w+)", " ".join(OPTIONS)))
    variants = {call.args[0] for call in recipe.spack.variant.call_args_list}
    assert set(re.findall(r"=<(\w+)>", arguments)) == variants - {"openmp"}  # That one only chooses a Kokkos.


@pytest.mark.parametrize(("arch", "oldest"), [(90, "4.6"), (87, "4.7"), (100, "4.7"), (120, "4.7"), (103, "5.1")])
def test_a_gpu_gets_a_kokkos_that_knows_it(recipe, arch, oldest):
    assert oldest_versions(recipe, {"+cuda", f"cuda_arch={arch}"})["kokkos"] == version(oldest)


def test_only_a_gpu_that_kokkos_does_not_know_is_refused(recipe):
    conflicts = " ".join(specs_for(recipe.spack.conflicts, {"+cuda"}))
    assert set(re.findall(r"cuda_arch=(\w+)", conflicts)) == {"none", "90a"}


def configure(folder, script, arguments):
    """The lines that a CMake script prints, in a project with our options and no compiler."""
    lines = ["cmake_minimum_required(VERSION 3.22)", "project(part NONE)", *OPTIONS, script]
    (folder / "CMakeLists.txt").write_text("\n".join(lines))
    result = subprocess.run(["cmake", "-GNinja", "-Bbuild", *arguments], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr.splitlines()


@pytest.mark.parametrize("by_spack", [False, True])
def test_an_installed_ccache_is_used_except_by_spack(recipe, tmp_path, by_spack):
    (tmp_path / "ccache").touch(0o755)
    script = f'include("{ROOT}/lib/cmake/CompilerFlags.cmake")\n' + 'message("[${CMAKE_CXX_COMPILER_LAUNCHER}]")'
    arguments = recipe.package.cmake_args() if by_spack else ["-DCODISTILL_NATIVE=OFF"]
    printed = configure(tmp_path, script, [f"-DCMAKE_PROGRAM_PATH={tmp_path}", *arguments])
    assert ("[]" if by_spack else f"[env;CCACHE_BASEDIR={tmp_path};{tmp_path}/ccache]") in printed


def test_onnx_gets_its_headers_and_protobuf_though_spacks_onnx_1_20_names_neither(tmp_path):
    (tmp_path / "ProtobufConfig.cmake").write_text("add_library(protobuf::libprotobuf SHARED IMPORTED)")
    (tmp_path / "ONNXConfigVersion.cmake").write_text("set(PACKAGE_VERSION 1.20.0)\nset(PACKAGE_VERSION_COMPATIBLE ON)")
    (tmp_path / "ONNXConfig.cmake").write_text(
        "add_library(ONNX::onnx_proto STATIC IMPORTED)\n"
        "add_library(ONNX::onnx STATIC IMPORTED)\n"
        "target_include_directories(ONNX::onnx INTERFACE /onnx/include)"
    )
    dependencies = (ROOT / "lib/cmake/Dependencies.cmake").read_text()
    script = re.search(r"^if\(CODISTILL_ONNX\).*?^endif\(\)\n", dependencies, re.M | re.S)[0]
    for name in ["INCLUDE_DIRECTORIES", "LINK_LIBRARIES"]:
        script += f'file(GENERATE OUTPUT {name} CONTENT "$<TARGET_PROPERTY:ONNX::onnx_proto,INTERFACE_{name}>")\n'
    configure(tmp_path, script, [f"-DProtobuf_DIR={tmp_path}", f"-DONNX_DIR={tmp_path}"])
    assert (tmp_path / "build/INCLUDE_DIRECTORIES").read_text() == "/onnx/include"
    assert (tmp_path / "build/LINK_LIBRARIES").read_text() == "protobuf::libprotobuf"


def test_the_recipes_own_test_starts_two_ranks_also_as_root(recipe, tmp_path):
    program = tmp_path / "codistill"
    program.write_text('#!/bin/sh\necho "$1" >>"$0.calls"\n')
    program.chmod(0o755)
    recipe.package.prefix = SimpleNamespace(bin=SimpleNamespace(codistill=program))
    recipe.package.spec["mpi"].prefix.bin.mpiexec = shutil.which(MPIRUN)
    recipe.package.test_check()
    assert (tmp_path / "codistill.calls").read_text().split() == ["check", "check"]


def settings_of(package, kind):
    """What spack.yaml requires or prefers of a package, as one spec."""
    block = re.search(rf"^    {package}:\n((?:      .*\n)+)", (ROOT / "spack.yaml").read_text(), re.M)
    return " ".join(re.findall(rf"{kind}: \[(.*)\]", block[1] if block else "")).replace('"', " ")


def test_the_environment_asks_for_a_fabric_and_for_a_ucx_that_can_use_one():
    assert re.search(r"fabrics=\S*\bucx\b", settings_of("openmpi", "prefer"))
    assert {"+verbs", "+rc", "+ud"} <= set(settings_of("ucx", "prefer").split())


def test_the_environment_accepts_any_open_mpi_of_a_site_that_the_manual_accepts():
    oldest = re.search(r"^\| Open MPI \| ([\d.]+) \|$", (ROOT / "docs/install.md").read_text(), re.M)[1]
    assert settings_of("openmpi", "require").split() == [f"@{oldest}:"]
