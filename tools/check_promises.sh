#!/usr/bin/env bash
# Installs a release in an environment of its own. The files that it writes must open in this
# checkout, and the samples of its manual must run here.
set -euo pipefail
unset PYTHONPATH  # It would hide what is installed.
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet --no-checkout "$root" release
git -C release checkout --quiet "${1:?give the commit of a release}"
"${PYTHON:-python3}" -m venv environment
environment/bin/pip install --quiet --constraint release/constraints.txt ./release

environment/bin/python "$root/tools/stored_files.py" write
environment/bin/python "$root/tools/stored_files.py" record
"$root/.venv/bin/python" "$root/tools/stored_files.py" compare

# The release's own test of its pages, with this checkout's package.
cd release
rm -r src
"$root/.venv/bin/pytest" -q --noconftest tests/end_to_end/test_package.py -k examples_run
