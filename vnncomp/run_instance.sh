#!/bin/sh
# The category is ignored: every instance runs with the default settings.
set -eu
if [ "$#" -ne 6 ] || [ "$1" != v1 ]; then
    echo "usage: $0 v1 CATEGORY ONNX VNNLIB RESULT TIMEOUT" >&2
    exit 2
fi
PATH="$(cd "$(dirname "$0")" && pwd)/venv/bin:$PATH"
exec outerbound verify --out "$5" --timeout "$6" -- "$3" "$4"
