#!/bin/sh
# Nothing is computed ahead. Starting once checks the installation and warms the file cache.
set -eu
if [ "$#" -ne 4 ] || [ "$1" != v1 ]; then
    echo "usage: $0 v1 CATEGORY ONNX VNNLIB" >&2
    exit 2
fi
PATH="$(cd "$(dirname "$0")" && pwd)/venv/bin:$PATH"
outerbound verify --help >/dev/null
