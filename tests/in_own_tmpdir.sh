#!/bin/sh
# Runs a command with a TMPDIR of its own. Open MPI keeps its session folder there, and jobs that share that folder race
# to create and remove it.
TMPDIR=$(mktemp -d) || exit
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT
trap 'exit 130' INT TERM
"$@"
