#!/bin/sh
# Install outerbound from this checkout into vnncomp/venv. Needs Python 3.10+ and a C++ compiler.
set -eu
if [ "${1-}" != v1 ]; then
    echo "usage: $0 v1" >&2
    exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
"${PYTHON:-python3}" -m venv "$here/venv"
"$here/venv/bin/pip" install "$here/.."
"$here/venv/bin/outerbound" --version
