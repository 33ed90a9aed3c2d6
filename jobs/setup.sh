# shellcheck shell=bash disable=SC2034
# What quickstart.sh, test.sh and .ci/run share: the packages, and the build.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(
  g++ cmake ninja-build pkg-config ccache openmpi-bin libopenmpi-dev libhdf5-openmpi-dev libtrilinos-kokkos-dev
  libdnnl-dev libcli11-dev libtomlplusplus-dev libfmt-dev nlohmann-json3-dev libxxhash-dev librandom123-dev
  zlib1g-dev libdeflate-dev dataset-fashion-mnist
)
test_packages=(
  libgtest-dev libgmock-dev python3-pytest python3-h5py python3-numpy python3-xxhash hdf5-tools iproute2 procps
  slurmctld slurmd slurm-client
)

is_debian_12() {
  # shellcheck disable=SC1091
  [[ -r /etc/os-release && $(. /etc/os-release && echo "${ID:-} ${VERSION_ID:-}") == "debian 12" ]]
}

install_packages() {
  if ! is_debian_12; then
    cat >&2 <<TEXT
This is not Debian 12, so nothing is installed for you. On Debian 12 the packages are:
  $*
Install their equivalents, or let Spack build them (see docs/install.md):
  spack env activate "$root" && spack install
Trying to build with what is there.
TEXT
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing: ${missing[*]}" >&2
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "error: that needs root, and there is no sudo. Ask for these packages, or use Spack (docs/install.md)." >&2
      return 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Arguments go to CMake.
build() {
  local log
  mkdir -p "$root/build"
  log=$root/build/configure.log
  if ! (cd "$root" && cmake --preset default "$@") >"$log" 2>&1; then
    cat "$log" >&2
    return 1
  fi
  cmake --build "$root/build" --parallel "$(nproc)" >&2
}
