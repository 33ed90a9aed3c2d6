#!/usr/bin/env bash
# On a machine with one GPU or more: builds for CUDA, runs every test, `check`, and the benchmark beside PyTorch, and
# writes all that they say to one report. docs/gpus.md says what must be installed.
#
#   Kokkos_ROOT=/path/to/kokkos-cuda jobs/gpu_test.sh [CMAKE ARGUMENTS]
#
# TORCH_PYTHON names a Python with torch and h5py, BUILD the build folder, and REPORT the report.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1
build=${BUILD:-build-cuda}
report=${REPORT:-$build/gpu-report.md}
mkdir -p "$build" "$(dirname "$report")"
failed=()

section() {
  local title=$1 status
  shift
  printf '\n## %s\n\n```\n' "$title" | tee -a "$report"
  "$@" 2>&1 | tee -a "$report"
  status=${PIPESTATUS[0]}
  printf '```\n' >>"$report"
  ((status == 0)) || failed+=("$title")
  return "$status"
}

build_for_cuda() {
  cmake --preset cuda -B "$build" -DBUILD_TESTING=ON "$@" || return
  if ! grep -q 'cublas\.cpp' <(grep codistill_compute.dir "$build/compile_commands.json"); then
    echo "This Kokkos is not built for CUDA. Set Kokkos_ROOT, and remove $build."
    return 1
  fi
  cmake --build "$build" --parallel "$(nproc)" | tail -n 40
}

echo "# codistill on the GPUs of $(hostname), $(date -u +%F)" >"$report"
if section "GPUs" nvidia-smi -L && section "Build" build_for_cuda "$@"; then
  gpus=$(nvidia-smi -L | grep -c '^GPU')
  launcher=(mpirun -n "$((gpus > 1 ? gpus : 2))" --oversubscribe)
  ((EUID != 0)) || launcher+=(--allow-run-as-root)
  section "Tests" ctest --test-dir "$build" --output-on-failure --no-tests=error
  for transport in nccl mpi; do
    section "check over $transport" "${launcher[@]}" "$build/bin/codistill" check --dir "$build" --transport "$transport"
  done
  section "Samples a second" "${TORCH_PYTHON:-python3}" tests/bench/throughput.py --device cuda \
    --codistill "$build/bin/codistill" --workloads default huge
fi

verdict="Everything passed."
((${#failed[@]} == 0)) || verdict="Failed: $(printf '%s; ' "${failed[@]}")"
printf '\n## Verdict\n\n%s\n' "${verdict%; }" | tee -a "$report"
echo "The report is $report."
((${#failed[@]} == 0))
