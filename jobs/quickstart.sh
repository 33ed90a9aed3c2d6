#!/usr/bin/env bash
# Installs what is missing, builds codistill, and shows what sites gain. Two sites have different classes of
# Fashion-MNIST. They train as two jobs that average their weights through a folder, then each alone, then as
# one synchronous team.
#
# Arguments go to `codistill train`, and the baselines repeat them.
# FASHION_MNIST names the folder of the IDX files. CODISTILL names an executable to use in place of building one.
set -euo pipefail
# shellcheck source=jobs/setup.sh
source "$(dirname "$0")/setup.sh"

if [[ -z ${CODISTILL:-} ]]; then
  install_packages "${build_packages[@]}"
  if [[ -f $root/build/build.ninja ]]; then
    cmake --build "$root/build" --parallel "$(nproc)" --target codistill >&2
  else
    build -DBUILD_TESTING=OFF
  fi
  program=build/bin/codistill
else
  program=$(realpath -s "$(command -v "$CODISTILL" || echo "$CODISTILL")")
fi

fashion_mnist=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
out=runs/quickstart
launcher=(mpirun --oversubscribe --bind-to none)
((EUID != 0)) || launcher+=(--allow-run-as-root)
cd "$root"

compares=true previous=
for argument in "$@"; do
  [[ $previous != --out ]] || out=$argument
  case $argument in
    --out=*) out=${argument#*=} ;;
    --json*) compares=false ;;
    --help | -h) exec "$program" train --help ;;
  esac
  previous=$argument
done

out=${out%/}
sites=$out-data
jobs/split_by_class.sh "$fashion_mnist" "$sites"

# The arguments are a site's number and its run folder. The two jobs share nothing but the exchange.
train_site() {
  local command=("${launcher[@]}" -n 1 "$program" train --config jobs/quickstart.toml --data "$sites/site-$1"
    --test-data "$fashion_mnist" --sync average --exchange "$out-exchange" --sites "site-0,site-1" --site "site-$1"
    "${arguments[@]}" --out "$2")
  echo "+ ${command[*]}" >&2
  # Open MPI's jobs race to make a folder in TMPDIR.
  mkdir -p "$scratch/$1"
  TMPDIR=$scratch/$1 OMP_NUM_THREADS=${OMP_NUM_THREADS:-$((($(nproc) + 1) / 2))} exec "${command[@]}"
}

arguments=("$@")
scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null; wait; rm -rf "$scratch"' EXIT
train_site 0 "$out" &
first=$!
train_site 1 "$out-site-1" &>"$sites/site-1.log" &
second=$!
# A job that fails must not leave the other waiting for it.
wait -n || { status=$? && kill -0 "$first" 2>/dev/null && cat "$sites/site-1.log" >&2; exit "$status"; }
wait "$first"
wait "$second"
$compares || exit 0

# A baseline has the options of that run, less those that concern its sites or name its files.
baselines=$out/baselines
mkdir -p "$baselines"
sed -E '/^\[team\./,$d; /^(data|out|mirror|resume|evaluators|teams|sync.*|outer-.*|exchange.*|site.*|min-sites) =/d' \
  "$out/config.toml" >"$baselines/options.toml"
batch_size=$(sed -n 's/^batch-size = //p' "$baselines/options.toml")

# The arguments are a name and the start of a command. Only a failure shows its log.
train_baseline() {
  local name=$1 status=0
  "${@:2}" --config "$baselines/options.toml" --out "$baselines/$name" &>"$baselines/$name.log" || status=$?
  ((status == 0)) || cat "$baselines/$name.log" >&2
  return "$status"
}

printf '\nBaseline: each site alone, with class weights that make up for its rare classes.\n' >&2
for site in 0 1; do
  train_baseline "site-$site" "$program" train --data "$sites/site-$site" --class-weights balanced
done
printf 'Upper bound: one synchronous team with all the data and both batches.\n\n' >&2
train_baseline synchronous "${launcher[@]}" -n 2 "$program" train --data "$fashion_mnist" --batch-size $((2 * batch_size))

# Prints the first value of a field of summary.json, which is team 0's.
field() { awk -F '[:,] *' -v key="\"$2\"" 'index($1, key) { print $2; exit }' "$1/summary.json"; }
print_row() {
  LC_ALL=C awk -v name="$1" -v accuracy="$(field "$2" test_accuracy)" -v exchange="$3" \
    'BEGIN { printf "%-16s %12.1f%%   %s\n", name, 100 * accuracy, exchange }'
}
sent=$(($(field "$out" bytes_sent) / 1000000))

printf '%-16s %13s   %s\n' training "test accuracy" "a site sends"
print_row "site 0 alone" "$baselines/site-0" nothing
print_row "site 1 alone" "$baselines/site-1" nothing
print_row "two sites" "$out" "$sent MB of weights in all"
print_row synchronous "$baselines/synchronous" "its gradients in every step"
