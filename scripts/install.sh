#!/usr/bin/env bash
# Usage: scripts/install.sh FOLDER [arguments of `uv pip install`]
# Makes a virtual environment, with uv in it. Without an NVIDIA GPU it takes torch's CPU build, which saves gigabytes.
set -euo pipefail
folder=$1
shift
torch=2.13.0 # the release that the tested vLLM is built for

"${PYTHON:-python3}" -m venv "$folder"
pip=("$folder/bin/python" -m pip install --quiet)
uv=("$folder/bin/uv" pip install --quiet --compile-bytecode --python "$folder")
"${pip[@]}" uv
if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then
  # pip has the CPU build if its configuration leads to one. uv knows where PyTorch publishes it.
  "${pip[@]}" --no-deps --no-compile "torch==$torch+cpu" 2>/dev/null ||
    "${uv[@]}" --torch-backend cpu "torch==$torch" ||
    echo "torch's CPU build is out of reach, so the larger CUDA build is installed" >&2
fi
"${uv[@]}" "$@"
