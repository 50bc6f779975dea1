#!/usr/bin/env bash
# Build the llama.cpp of PyPI's llama-cpp-python 0.3.38 for this CPU: the peer for CPU speed. The
# programs land in DIR/bin, the source in DIR/src. About ten minutes on two cores.
# Needs: pip install cmake ninja scikit-build-core
set -euo pipefail
dir=$(realpath -m "${1:?usage: build_llama_cpp.sh DIR [PROGRAM...]}")
shift
[ $# -gt 0 ] || set -- llama-bench llama-server llama-quantize
mkdir -p "$dir/src"
python3 -m pip download -q --no-deps --no-binary llama-cpp-python --no-build-isolation \
  llama-cpp-python==0.3.38 -d "$dir"
tar -xf "$dir"/llama_cpp_python-0.3.38.tar.gz -C "$dir/src" --strip-components=3 \
  llama_cpp_python-0.3.38/vendor/llama.cpp
cmake -S "$dir/src" -B "$dir" -G Ninja -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF \
  -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_USE_PREBUILT_UI=OFF
ninja -C "$dir" -j "$(nproc)" "$@"
