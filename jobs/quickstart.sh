#!/usr/bin/env bash
# Installs what is missing, builds codistill, and trains two distilling teams on Fashion-MNIST.
# Arguments go to `codistill train`. FASHION_MNIST names the folder of its IDX files.
set -euo pipefail
# shellcheck source=jobs/setup.sh
source "$(dirname "$0")/setup.sh"

install_packages "${build_packages[@]}"
if [[ -f $root/build/build.ninja ]]; then
  cmake --build "$root/build" --parallel "$(nproc)" --target codistill >&2
else
  build -DBUILD_TESTING=OFF
fi

launcher=(mpirun -n 2 --oversubscribe)
((EUID != 0)) || launcher+=(--allow-run-as-root)
cd "$root"
set -x
exec "${launcher[@]}" build/bin/codistill train --data "${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}" \
  --distill weights --distill-burn-in 200 --out runs/quickstart "$@"
