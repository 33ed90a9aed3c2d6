#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs every test. Arguments go to ctest: `-R e2e.resume` runs one.
set -euo pipefail
# shellcheck source=jobs/setup.sh
source "$(dirname "$0")/setup.sh"

install_packages "${build_packages[@]}" "${test_packages[@]}"
install_test_tools &
tools=$!
if command -v nvcc >/dev/null && ! install_tool cudnn-frontend install_cudnn_frontend "$cudnn_frontend"; then
  echo "warning: pip could not install $cudnn_frontend, so the plans of fused attention are not tested." >&2
  [[ ${CI:-} != true ]] || exit 1
fi
export CUDNN_FRONTEND_ROOT=${CUDNN_FRONTEND_ROOT:-$root/build/tools/cudnn-frontend}
build -DBUILD_TESTING=ON -DCODISTILL_WERROR="${CI:-OFF}" -DCODISTILL_PYTHON="$test_python"
wait "$tools"
# The extra slot is for the tests that mostly sleep. tests/CMakeLists.txt keeps the others out of their way.
ctest --test-dir "$root/build" --parallel "$(($(nproc) + 1))" --output-on-failure --no-tests=error "$@"

# ctest shows only the output of what fails, but a skipped test should not pass unseen.
grep -hE '^SKIPPED|^\[  SKIPPED \] .* ms\)' "$root/build/Testing/Temporary/LastTest.log" || true
