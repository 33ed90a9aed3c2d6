from typing import Any

from spack_repo.builtin.build_systems.generic import Package

from spack.package import install_tree, license, version


class CudnnFrontend(Package):  # type: ignore[misc]
    """NVIDIA's C++ headers for cuDNN's graph API."""

    homepage = "https://github.com/NVIDIA/cudnn-frontend"
    git = "https://github.com/NVIDIA/cudnn-frontend.git"

    license("Apache-2.0 AND MIT")

    version("1.35.0", tag="v1.35.0")

    def install(self, spec: Any, prefix: Any) -> None:
        install_tree("include", prefix.include)
