#!/usr/bin/env bash
# Packs a built codistill, its tests, Open MPI and all libraries but the C library and CUDA's into one archive, for a
# machine or container that has neither MPI nor HDF5. It builds nothing and downloads nothing.
#
#   jobs/bundle.sh BUILD_FOLDER [ARCHIVE]
#
# On that machine:
#
#   tar -xf codistill-bundle.tar.xz && source codistill-bundle/activate
#   mpirun -n 2 codistill check
set -euo pipefail
die() {
  echo "error: $*" >&2
  exit 2
}
(($# == 1 || $# == 2)) || die "usage: jobs/bundle.sh BUILD_FOLDER [ARCHIVE]"
root=$(cd "$(dirname "$0")/.." && pwd)
build=$1
archive=${2:-$build/codistill-bundle.tar.xz}
libraries=/usr/lib/$(uname -m)-linux-gnu
plugins=$libraries/openmpi/lib/openmpi3

[[ -x $build/bin/codistill ]] || die "$build/bin/codistill does not exist. Build it first."
[[ -d $(dirname "$archive") ]] || die "the folder $(dirname "$archive") does not exist."
if [[ ! -x /usr/bin/orterun ]] || ! grep -qs "^MPI_mpi_LIBRARY:FILEPATH=$libraries/" "$build/CMakeCache.txt"; then
  die "a bundle carries Open MPI 4 as Debian 12 installs it, and $build uses another. Build on Debian 12."
fi
if grep -qx 'CODISTILL_NATIVE:BOOL=ON' "$build/CMakeCache.txt"; then
  echo "warning: built for this CPU alone. Configure with -DCODISTILL_NATIVE=OFF to be safe on another." >&2
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/codistill-bundle
mkdir -p "$bundle"/{bin,lib,libexec,licences,tests,jobs,usr/bin,etc/openmpi,no-plugins}

# A script starts each program with the bundle's libraries, so that the shell's other programs do not see them.
add_program() {
  local name=${2##*/}
  strip -o "$bundle/libexec/$name" "$1"
  cat >"$bundle/$2" <<'TEXT'
#!/bin/sh
b=${CODISTILL_BUNDLE:?source the activate file of the bundle first}
cuda=${CODISTILL_CUDA_LIBRARIES-${CODISTILL_TORCH_LIBRARIES:-}}
case :${LD_LIBRARY_PATH:-}: in
*:"$b/lib":*) ;;
*) export LD_LIBRARY_PATH="$b/lib${cuda:+:$cuda}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
esac
export OPAL_DESTDIR="$b" PMIX_DESTDIR="$b" HWLOC_PLUGINS_PATH="$b/no-plugins" PMIX_MCA_gds="${PMIX_MCA_gds:-hash}"
export HOME="${HOME:-$b}" # PMIx crashes for a user who has no home, as in many containers.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
TEXT
  echo "exec \"\$b/libexec/$name\" \"\$@\"" >>"$bundle/$2"
  chmod +x "$bundle/$2"
  programs+=("$1")
}

add_open_mpi() {
  # What one node needs. The other plugins are for fabrics, schedulers and OpenSHMEM, and would bring their libraries.
  local name wanted=(
    allocator_{basic,bucket} bml_r2 btl_{self,tcp,vader} coll_{basic,inter,libnbc,self,tuned}
    errmgr_default_{app,hnp,orted} ess_{env,hnp,pmi,singleton} fbtl_posix
    fcoll_{dynamic,dynamic_gen2,individual,two_phase,vulcan} filem_raw fs_ufs grpcomm_direct io_{ompio,romio321}
    iof_{hnp,orted} odls_default oob_tcp op_avx osc_{rdma,sm} plm_isolated pmix_{ext3x,isolated} pml_ob1 rcache_grdma
    reachable_weighted regx_{fwd,naive,reverse} rmaps_{ppr,rank_file,round_robin,seq} rml_oob routed_{direct,radix}
    rtc_hwloc schizo_{ompi,orte} sharedfp_{individual,lockedfile,sm} shmem_{mmap,posix} state_{app,hnp,novm,orted}
    topo_basic
  )
  # A program that is started without mpirun looks for orted.
  local parts=(/usr/bin/orted "$libraries"/pmix2/lib/pmix/pmix_mca_{pcompress_zlib,prm_default}.so)
  for name in "${wanted[@]}"; do parts+=("$plugins/mca_$name.so"); done
  cp -L --parents "${parts[@]}" /usr/share/openmpi/help-*.txt "$libraries"/pmix2/share/pmix/help-*.txt "$bundle"
  programs+=("${parts[@]}")
  add_program /usr/bin/orterun bin/mpirun
  cat >"$bundle/etc/openmpi/openmpi-mca-params.conf" <<'TEXT'
# One node: no ssh, and nothing but loopback.
plm = isolated
oob_tcp_if_include = lo
btl_tcp_if_include = lo
# Containers often refuse process_vm_readv.
btl_vader_single_copy_mechanism = none
# Bound to one core, a rank would share it with NCCL's threads.
hwloc_base_binding_policy = none
rmaps_base_oversubscribe = 1
TEXT
}

add_tests() {
  local suite
  if [[ ! -d $build/tests/faults ]]; then
    echo "warning: $build has no tests, so the bundle has the program alone." >&2
    return
  fi
  for suite in "$build"/tests/test_*; do
    # Each suite holds most of the library. One needs the checkout, and the others left out need no GPU or are
    # covered by the end-to-end tests.
    [[ ${suite##*/} =~ ^test_(check|core|infer|models|report|run|storage|weights)$ ]] || add_program "$suite" "tests/${suite##*/}"
  done
  cp -r "$build/tests/faults" "$bundle/tests/"
  tar -C "$root" --exclude=__pycache__ -cf - tests/{e2e,bench,samples} jobs/gpu_test.sh | tar -C "$bundle" -xf -
}

add_libraries() {
  local needed name path
  local left_out='^(libc|libm|libdl|librt|libpthread|libresolv|libutil|libcuda|libcudart|libcublasLt|libnvrtc|libcudnn|libnccl)\.so'
  needed=$(ldd "${programs[@]}" | awk '$2 == "=>" { print $1, $3 }' | sort -u | grep -Ev "$left_out")
  while read -r name path; do
    [[ -f $path ]] || die "the library $name is missing here."
    cp -L "$path" "$bundle/lib/$name"
  done <<<"$needed"
  # By their names alone, since dpkg knows each file under only one of /lib and /usr/lib.
  for name in openmpi-bin $(awk '{ print "*/" $1 }' <<<"$needed" | xargs dpkg-query --search 2>/dev/null | cut -d: -f1); do
    [[ ! -f /usr/share/doc/$name/copyright ]] || cp "/usr/share/doc/$name/copyright" "$bundle/licences/$name"
  done
}

programs=()
add_program "$build/bin/codistill" bin/codistill
add_open_mpi
add_tests
add_libraries
cp "$root/LICENSE" "$bundle/licences/codistill"
cat >"$bundle/activate" <<'TEXT'
# shellcheck shell=bash
CODISTILL_BUNDLE=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# PyTorch's wheels have the CUDA runtime, cuBLAS, cuDNN and NCCL.
CODISTILL_TORCH_LIBRARIES=$("${TORCH_PYTHON:-python3}" -c '
import glob, sys
print(":".join(f for p in sys.path for f in sorted(glob.glob(p + "/nvidia/*/lib"))))' 2>/dev/null || true)
export CODISTILL_BUNDLE CODISTILL_TORCH_LIBRARIES PATH=$CODISTILL_BUNDLE/bin:$PATH
TEXT

# XZ_OPT=-0 is quicker, and gives a larger archive.
tar -C "$scratch" --sort=name --owner=0 --group=0 -cf "$scratch/bundle.tar" codistill-bundle
xz --threads=0 "$scratch/bundle.tar"
mv "$scratch/bundle.tar.xz" "$archive"
glibc=$(objdump -p "$bundle"/lib/* "$bundle"/libexec/* | grep -oE 'GLIBC_[0-9.]+' | sort -uV | tail -n 1)
echo "$archive has $(($(stat -c %s "$archive") / 1000000 + 1)) MB, and needs glibc ${glibc#*_} or later."
objdump -p "$bundle/libexec/codistill" | awk '$1 == "NEEDED" && $2 ~ /^lib(cu(dart|blas|dnn)|nccl|nvrtc)/ { print "It also needs " $2 "." }'
