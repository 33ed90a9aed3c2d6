#!/usr/bin/env bash
# Divides Fashion-MNIST's training set between two sites, and writes each part as a folder of IDX files.
# Site 0 gets 98% of the classes 0 to 4 and 2% of the classes 5 to 9. Site 1 gets the rest.
#   jobs/split_by_class.sh IDX_FOLDER OUTPUT_FOLDER
set -euo pipefail
export LC_ALL=C

if (($# != 2)); then
  echo "usage: $0 IDX_FOLDER OUTPUT_FOLDER" >&2
  exit 2
fi
images=train-images-idx3-ubyte
labels=train-labels-idx1-ubyte
for name in $images $labels; do
  if [[ ! -f $1/$name && ! -f $1/$name.gz ]]; then
    echo "error: $1 has no $name or $name.gz. Set FASHION_MNIST to the folder of Fashion-MNIST's IDX files." >&2
    exit 2
  fi
done
source=$1
output=$2
mkdir -p "$output"/site-{0,1}
work=$(mktemp -d "$output/.split-XXXXXX")
trap 'rm -rf "$work"' EXIT

for name in $images $labels; do
  if [[ -f $source/$name ]]; then cat "$source/$name"; else gzip -dc "$source/$name.gz"; fi >"$work/$name"
done

# The header of the images is four 32-bit numbers: the type, the count, the height and the width.
shape=$(head -c 16 "$work/$images" | tail -c 8 | basenc --base16)
pixels=$((16#${shape:0:8} * 16#${shape:8:8}))

# One line for each sample: its label and its pixels, in hex.
paste <(tail -c +9 "$work/$labels" | basenc --base16 --wrap 2) \
  <(tail -c +17 "$work/$images" | basenc --base16 --wrap $((2 * pixels))) |
  (cd "$work" && awk '{ site = ($1 >= 5) != (++seen[$1] % 50 == 0); print $1 >("labels-" site); print $2 >("images-" site) }')

for site in 0 1; do
  rows=$(wc -l <"$work/labels-$site")
  printf '00000803%08X%s\n' "$rows" "$shape" | cat - "$work/images-$site" | basenc --base16 -d >"$work/$images"
  printf '00000801%08X\n' "$rows" | cat - "$work/labels-$site" | basenc --base16 -d >"$work/$labels"
  mv "$work/$images" "$work/$labels" "$output/site-$site"
done
