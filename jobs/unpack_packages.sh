#!/usr/bin/env bash
# For a user of Debian without root: downloads packages and all that they need, and unpacks them into a folder.
# `source FOLDER/activate` then puts their programs and libraries in front of the system's.
#
#   jobs/unpack_packages.sh FOLDER PACKAGE...
set -euo pipefail
# shellcheck source=jobs/setup.sh
source "$(dirname "$0")/setup.sh"
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift
machine=$(uname -m)-linux-gnu
libraries=$folder/usr/lib/$machine

# To an apt with an empty list of its own, everything is missing. The compiler needs the C library in one piece.
unpack() {
  local state=$folder/apt package names
  mkdir -p "$state/lists/partial" "$state/archives/partial"
  : >"$state/status"
  apt_options=(-o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state")
  update_apt
  mapfile -t names < <(names_in_apt "$@")
  apt-get "${apt_options[@]}" install -qq --yes --download-only --no-install-recommends "${names[@]}"
  # The C library goes below /lib also where /usr is merged, which keeps it off the library path.
  dpkg-deb --fsys-tarfile "$state"/archives/libc6_*.deb | tar -xC "$folder" --transform 's#^\./usr/lib#./lib#S'
  rm "$state"/archives/libc6_*.deb
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$folder"; done
  rm -r "$state"
}

relocate() {
  local link library
  find "$folder" -type l -lname '/*' ! -lname "$folder/*" -print0 | while read -rd '' link; do
    ln -sfn "$folder$(readlink "$link")" "$link"
  done
  find "$folder/usr" -type f -regextype egrep -regex '.*(/cmake/.*\.cmake|\.pc|wrapper-data\.txt|params\.conf|/h5pcc.*)' \
    -print0 | xargs -0 sed -i -E "s#(^|[ \"=;]|-[IL]|-rpath,)/usr\\b#\\1$folder/usr#g"
  find "$folder/usr/lib" -type f -name '_sysconfigdata*.py' -exec sed -i "s#'/usr/share/python-wheels#'$folder/usr/share/python-wheels#" {} +
  # Programs must load the system's C library, so of /lib they get only what the system lacks.
  for library in "$folder/lib/$machine"/*.so.*; do
    [[ -e ${library#"$folder"} ]] || ln -sf "$library" "$libraries/"
  done
}

# These names are made by the packages' scripts, which have not run.
add_commands() {
  local name
  mkdir -p "$folder/commands"
  for name in mpirun mpiexec mpicc mpicxx h5pcc; do ln -sf "../usr/bin/$name.openmpi" "$folder/commands/$name"; done
  for name in cc:gcc gcc:gcc c++:g++ g++:g++; do
    printf '#!/bin/sh\nexec "%s" --sysroot="%s" "$@"\n' "$folder/usr/bin/${name#*:}" "$folder" >"$folder/commands/${name%:*}"
    chmod +x "$folder/commands/${name%:*}"
  done
}

unpack "$@"
relocate
add_commands
printf '%s\n' "$@" >"$folder/packages"
cat >"$folder/activate" <<TEXT
export PATH="$folder/commands:$folder/usr/bin:\$PATH"
export LD_LIBRARY_PATH="$libraries:$libraries/blas:$libraries/lapack\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
export CMAKE_PREFIX_PATH="$folder/usr\${CMAKE_PREFIX_PATH:+:\$CMAKE_PREFIX_PATH}"
export OPAL_DESTDIR="$folder" PMIX_DESTDIR="$folder" PRTE_DESTDIR="$folder" OMPI_MCA_mca_base_component_show_load_errors=0
export FASHION_MNIST="\${FASHION_MNIST:-$folder/usr/share/datasets/fashion-mnist}"
TEXT
