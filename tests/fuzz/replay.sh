#!/usr/bin/env bash
# Usage: replay.sh TARGET INPUTS TEST...
# Runs the tests to collect their files in TARGET-seeds/, and gives the target those and the files
# in the folder INPUTS.
set -euo pipefail
shopt -s nullglob
target=$(realpath "$1") inputs=$2
shift 2

rm -rf "$target-seeds"
mkdir "$target-seeds"
for test in "$@"; do
    TENON_TEST_SEEDS=$target-seeds "$test"
done
seeds=("$target-seeds"/*)
((${#seeds[@]} > 0))
"$target" "${seeds[@]}" "$inputs"/*
