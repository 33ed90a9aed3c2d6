#!/usr/bin/env bash
# Tries codistill on a machine with one GPU or more, and writes all that it finds to one report.
#
#   Kokkos_ROOT=/path/to/kokkos-cuda jobs/gpu_test.sh [PART...] [CMAKE ARGUMENTS]    in a checkout: it builds first
#   codistill-bundle/jobs/gpu_test.sh [PART...]                                      from jobs/bundle.sh
#
# Without a part it runs them all, the most telling first. Each but the last is ended after 8 minutes.
#
#   check       codistill check on one rank
#   reference   the reference cases against PyTorch's results, and the kernels' tests
#   language    the Llama families, LoRA and generate against transformers and PEFT
#   bf16        models in bfloat16 against PyTorch's autocast, with teams, teachers and resuming
#   nccl        check, the groups' tests and the reference cases with two ranks in a team
#   resume      kills, signals and resuming
#   benchmark   GPT-2 124M, ResNet-50 and the default model beside PyTorch, with their profiles
#   all-tests   the whole suite; only in a checkout
#
# TORCH_PYTHON names a Python with torch, h5py and pytest, BUILD the build folder, and REPORT the report. A run of
# named parts adds to the report. A bundle for CPUs runs the same parts on them.
set -uo pipefail
trap 'exit 130' INT
root=$(cd "$(dirname "$0")/.." && pwd)
python=${TORCH_PYTHON:-python3}
part_seconds=470
known_parts=(check reference language bf16 nccl resume benchmark)
failed=()

if [[ -f $root/activate ]]; then
  # shellcheck disable=SC1091
  source "$root/activate"
  build=$root
  report=${REPORT:-gpu-report.md}
else
  cd "$root" || exit 1
  build=$(realpath -m "${BUILD:-build-cuda}")
  report=${REPORT:-$build/gpu-report.md}
  known_parts+=(all-tests)
fi

parts=()
cmake_arguments=()
for argument in "$@"; do
  if [[ $argument == -h || $argument == --help ]]; then
    sed -n '2,/^set /s/^# \?//p' "$root/jobs/gpu_test.sh"
    exit 0
  elif [[ $argument != *" "* && " ${known_parts[*]} " == *" $argument "* ]]; then
    parts+=("$argument")
  elif [[ $build != "$root" && ($argument == -* || ${#cmake_arguments[@]} -gt 0) ]]; then
    cmake_arguments+=("$argument")
  else
    echo "error: there is no part \"$argument\". The parts are: ${known_parts[*]}." >&2
    exit 2
  fi
done
if [[ $build == *[\ :]* ]]; then
  echo "error: the tests preload libraries from $build, so that path must have no space or colon." >&2
  exit 2
fi
mkdir -p "$(dirname "$report")" || exit 2
if ((${#parts[@]} == 0)); then
  parts=("${known_parts[@]}")
  : >"$report"
fi

section() {
  local title=$1 status started=$SECONDS
  shift
  printf '\n## %s\n\n```\n' "$title" | tee -a "$report"
  "$@" 2>&1 | tee -a "$report"
  status=${PIPESTATUS[0]}
  printf '```\n\nExit code %d after %d s.\n' "$status" "$((SECONDS - started))" | tee -a "$report"
  ((status == 0)) || failed+=("$title")
  return "$status"
}

# Runs a command in the time that its part has left. After SIGINT, mpirun and pytest end what they have started.
in_time() {
  local left=$((deadline - SECONDS)) status=124
  if ((left > 0)); then
    timeout --foreground --signal=INT --kill-after=5 "$left" "$@" </dev/null
    status=$?
  fi
  ((status != 124)) || echo "This part has used up its $part_seconds s."
  return "$status"
}

# Unbound, since NCCL's threads need cores of their own.
on_ranks() { in_time mpirun --bind-to none --oversubscribe -n "$@"; }

pytest() { in_time "$python" -B -m pytest -q -rs -p no:cacheprovider "$@"; }

build_for_cuda() {
  cmake --preset cuda -B "$build" -DBUILD_TESTING=ON -DCODISTILL_QUICK_BUILD=ON "$@" || return
  if ! grep -q codistill_vendor.dir "$build/compile_commands.json"; then
    echo "This Kokkos is not built for CUDA. Set Kokkos_ROOT, and remove $build."
    return 1
  fi
  cmake --build "$build" --parallel "$(nproc)" | tail -n 40
}

start_program() {
  "$build/bin/codistill" --version && return
  echo "The program needs the CUDA runtime, NVRTC and cuBLASLt of the major version that it was built with, cuDNN and NCCL."
  echo "Put their folders in LD_LIBRARY_PATH, or name a TORCH_PYTHON that has them."
  return 1
}

prepare() {
  if [[ $build == "$root" ]] && ! grep -q cublasLtCreate "$root/libexec/codistill"; then
    echo "This bundle is built for CPUs, so nothing below has run on a GPU." | tee -a "$report"
    export CODISTILL_CUDA=OFF
    device=cpu transports=(mpi) gpus=0
  else
    section "GPUs" nvidia-smi -L || return
    export CODISTILL_CUDA=ON
    device=cuda transports=(nccl mpi) gpus=$(nvidia-smi -L | grep -c '^GPU')
    [[ -z ${CUDA_VISIBLE_DEVICES:-} ]] || gpus=$(wc -w <<<"${CUDA_VISIBLE_DEVICES//,/ }")
  fi
  [[ $build == "$root" ]] || section "Build" build_for_cuda "${cmake_arguments[@]}" || return
  section "Program" start_program
}

run_part() {
  local transport speed=(gpu_speed.py) e2e=$root/tests/e2e check=("$build/bin/codistill" check --dir "$(dirname "$report")")
  local references=("$e2e/test_reference.py" "$e2e/test_model_reference.py")
  deadline=$((SECONDS + part_seconds))
  case $1 in
  check) section "check on one rank" on_ranks 1 "${check[@]}" ;;
  reference)
    section "Reference cases" pytest "${references[@]}" -k 'matches_pytorch and -1]'
    section "Kernels" on_ranks 1 "$build/tests/test_compute" --gtest_brief=1
    section "Gradients" on_ranks 1 "$build/tests/test_nn" --gtest_brief=1
    ;;
  nccl)
    for transport in "${transports[@]}"; do
      section "check over $transport" on_ranks "$((gpus > 2 ? gpus : 2))" "${check[@]}" --transport "$transport"
    done
    section "Reference cases on two ranks a team" pytest "${references[@]}" -k 'matches_pytorch and -2]'
    section "Groups" on_ranks 2 "$build/tests/test_comm" --gtest_brief=1 --gtest_filter='-*TwoToThe31*'
    ;;
  resume)
    section "Kill and resume" pytest "$e2e/test_kills.py::test_a_kill_at_a_delicate_moment_changes_nothing" \
      "$e2e/test_stopping.py::test_a_signal_stops_the_job_and_loses_nothing"
    ;;
  bf16) section "bfloat16" pytest "$e2e/test_bf16.py" -k 'not emulated and not mock' ;;
  language) section "Language models" pytest "$e2e/test_decoder_reference.py" -k 'not forms_of_a_gpu' ;;
  benchmark)
    [[ $device == cuda ]] || speed=(throughput.py --peers --workloads default --cores 2) # One core needs more programs.
    section "Speed" in_time "$python" -B "$root/tests/bench/${speed[0]}" "${speed[@]:1}" \
      --codistill "$build/bin/codistill" --repeats 3
    ;;
  all-tests) section "All tests" ctest --test-dir "$build" --output-on-failure --no-tests=error ;;
  esac
}

export GTEST_COLOR=no CODISTILL_BUILD=$build CODISTILL_MPIRUN=mpirun OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
echo "# codistill on $HOSTNAME, $(date -u +%F): ${parts[*]}" >>"$report"
if prepare; then
  for part in "${parts[@]}"; do run_part "$part"; done
fi

verdict="Everything passed."
((${#failed[@]} == 0)) || verdict="Failed: $(printf '%s; ' "${failed[@]}")"
printf '\n## Verdict\n\n%s\n\n' "${verdict%; }" | tee -a "$report"
echo "The report is $report."
((${#failed[@]} == 0))
