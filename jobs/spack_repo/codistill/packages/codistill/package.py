from pathlib import Path
from typing import List

from spack_repo.builtin.build_systems.cmake import CMakePackage, generator
from spack_repo.builtin.build_systems.cuda import CudaPackage

from spack.package import conflicts, depends_on, license, variant, version, which

# The architectures that Kokkos knows, and the oldest usable release for each. Kokkos's recipe
# checks them only when it builds, so the concretizer would otherwise pick one that fails.
KOKKOS_FOR_CUDA_ARCH = {
    **dict.fromkeys("50 52 53 60 61 70 72 75 80 86 89 90".split(), "4.6"),
    **dict.fromkeys("87 100 120".split(), "4.7"),
    **dict.fromkeys("103 121".split(), "5.1"),
}


class Codistill(CMakePackage, CudaPackage):  # type: ignore[misc]
    """Trains neural networks on teams of MPI ranks that teach each other."""

    # The checkout that holds this recipe. Its spack.yaml builds the files in place, not a clone.
    git = Path(__file__).resolve().parents[5].as_uri()

    license("Apache-2.0")

    version("main", branch="main")

    variant("onnx", default=True, description="Import and export ONNX models")
    variant("openmp", default=False, description="Use several threads in each rank")
    variant("remote", default=True, description="Reach S3 and WebHDFS, and encrypt the exchange")
    variant("zip", default=True, description="Read zip archives and .npz files")

    generator("ninja")
    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("pkgconfig", type="build")
    conflicts("%gcc@:11", msg="codistill needs GCC 12 or later")

    depends_on("mpi@3:", type=("build", "link", "run"))
    depends_on("hdf5@1.10.7: +mpi")
    depends_on("onednn@2.6:", when="~cuda")
    depends_on("fmt@9:")
    depends_on("xxhash@0.8.1:")
    depends_on("zlib-api")
    depends_on("iconv")
    depends_on("libdeflate@1.18:")
    depends_on("isa-l@2.30:")
    depends_on("utf8proc@2.7:")  # Older ones install no file for pkg-config.
    depends_on("pcre2@10.40: +jit")
    depends_on("fp16", type="build")
    depends_on("tomlplusplus@3:")
    depends_on("cli11@2.1: ~precompiled", type="build")
    depends_on("nlohmann-json@3.11:", type="build")
    depends_on("random123@1.14:", type="build")
    depends_on("onnx@1.12:", when="+onnx")
    depends_on("protobuf", when="+onnx")
    depends_on("curl@7.87:", when="+remote")
    depends_on("openssl", when="+remote")
    depends_on("pugixml", when="+remote")
    depends_on("libzip@1.7:", when="+zip")

    # Kokkos's back ends decide what codistill is built for, so the variants must agree both ways.
    depends_on("kokkos@4.6: cxxstd=20 ~rocm ~sycl")
    depends_on("kokkos +openmp", when="+openmp")
    depends_on("kokkos +serial ~openmp", when="~openmp")
    depends_on("kokkos ~cuda", when="~cuda")

    # A shared Kokkos would link the GPU's driver, which login nodes lack.
    depends_on("kokkos +cuda +wrapper +cuda_constexpr ~shared", when="+cuda")
    depends_on("cuda@12:", when="+cuda")
    depends_on("cudnn@9:", when="+cuda")
    depends_on("cudnn-frontend@1.35:", type="build", when="+cuda")
    depends_on("nccl@2.26:", when="+cuda")
    conflicts("cuda_arch=none", when="+cuda", msg="Name an architecture, as in cuda_arch=90")
    for arch in CudaPackage.cuda_arch_values:
        gpu = f"+cuda cuda_arch={arch}"
        if arch in KOKKOS_FOR_CUDA_ARCH:
            depends_on(f"kokkos@{KOKKOS_FOR_CUDA_ARCH[arch]}: {gpu}", when=gpu)
            depends_on(f"nccl {gpu}", when=gpu)
        else:
            conflicts(gpu, msg=f"cuda_arch must be one of {', '.join(KOKKOS_FOR_CUDA_ARCH)}")

    def cmake_args(self) -> List[str]:
        arguments = [
            self.define("BUILD_TESTING", False),
            self.define("CODISTILL_QUICK_BUILD", True),
            self.define("CODISTILL_NATIVE", False),  # Spack's target chooses the instructions.
            self.define("CODISTILL_CCACHE", False),  # Spack has its own setting, config:ccache.
            self.define_from_variant("CODISTILL_ONNX", "onnx"),
            self.define_from_variant("CODISTILL_REMOTE", "remote"),
            self.define_from_variant("CODISTILL_ZIP", "zip"),
            self.define("Kokkos_ROOT", self.spec["kokkos"].prefix),
            self.define("HDF5_ROOT", self.spec["hdf5"].prefix),
            self.define("MPI_CXX_COMPILER", self.spec["mpi"].mpicxx),
        ]
        if self.spec.satisfies("+cuda"):
            arguments += [
                self.define("CUDAToolkit_ROOT", self.spec["cuda"].prefix),
                self.define("CUDNN_ROOT", self.spec["cudnn"].prefix),
                self.define("CUDNN_FRONTEND_ROOT", self.spec["cudnn-frontend"].prefix),
                self.define("NCCL_ROOT", self.spec["nccl"].prefix),
            ]
        return arguments

    def test_check(self) -> None:
        """run codistill check on two ranks"""
        mpiexec = which(self.spec["mpi"].prefix.bin.mpiexec, required=True)
        # Open MPI refuses root without these, and Spack unsets every variable that ends in _ROOT.
        as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        mpiexec("-n", "2", self.prefix.bin.codistill, "check", "--quick", extra_env=as_root)
