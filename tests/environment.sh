# Installs what the tests need, once, and points the environment at it. Source it in bash from the
# root of the checkout, and `cargo test` and `pytest` then work by themselves.
#
# Everything goes under LAZARET_TEST_CACHE, in a folder named for a checksum of what was asked for,
# so checkouts that ask for different versions can share it.

lazaret_cache=${LAZARET_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lazaret/tests}

# Tests with one of these words in their names cannot run here.
lazaret_left_out=()

lazaret_checksum() { cksum | cut -d' ' -f1; }

# lazaret_from_pypi REQUIREMENTS
# Leaves the name of their environment in the caller's `venv`.
lazaret_from_pypi() {
    venv=$lazaret_cache/python-$({ python3 --version && cat "$1"; } | lazaret_checksum)
    if [ ! -e "$venv/installed" ]; then
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "The tests need Python 3.11 or later, as python3." >&2
            return 1
        fi
        echo "Installing Python packages in $venv" >&2
        python3 -m venv --clear "$venv" &&
            "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$1" &&
            touch "$venv/installed" || return 1
    fi
}

lazaret_use_python() {
    local venv
    # The receiver is a program that the tests run, so its packages are kept apart from theirs.
    lazaret_from_pypi tests/otlp-requirements.txt &&
        export LAZARET_TEST_OTLP_RECEIVER=$venv/bin/ddapm-test-agent &&
        lazaret_from_pypi tests/requirements.txt &&
        export PATH=$venv/bin:$PATH
}

# lazaret_from_conda WORD PACKAGE...
# Installs what the tests with WORD in their names need, and calls `lazaret_use_WORD PREFIX`.
lazaret_from_conda() {
    local word=$1 prefix
    shift
    prefix=$lazaret_cache/$word-$(echo "$*" | lazaret_checksum)
    if [ ! -e "$prefix/installed" ]; then
        if ! command -v micromamba >/dev/null; then
            lazaret_left_out+=("$word")
            [ "${CI:-}" = true ] || return 0
            echo "CI runs every test, and those named for $word need micromamba on the PATH." >&2
            return 1
        fi
        echo "Installing $* in $prefix" >&2
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "$@" && touch "$prefix/installed" || return 1
    fi
    "lazaret_use_$word" "$prefix"
}

# lazaret_expose PREFIX FILE...
# Links only these files into PREFIX/exposed, so that the rest hide none of the system's.
lazaret_expose() {
    local prefix=$1 file
    shift
    mkdir -p "$prefix/exposed" || return 1
    for file; do
        [ -L "$prefix/exposed/${file##*/}" ] || ln -s "../$file" "$prefix/exposed/" || return 1
    done
}

lazaret_use_vulkan() {
    local host
    # Lazaret loads the C++ runtime before the driver does, and the driver needs its own, newer one.
    lazaret_expose "$1" lib/{libvulkan.so.1,libVkLayer_khronos_validation.so,libstdc++.so.6,libgcc_s.so.1} ||
        return 1
    export VK_DRIVER_FILES=$1/share/vulkan/icd.d/lvp_icd.$(uname -m).json
    export VK_LAYER_PATH=$1/share/vulkan/explicit_layer.d
    # Only the programs under test see these libraries: cargo, the compilers and Python do not.
    export LAZARET_TEST_LIBRARIES=$1/exposed
    host=$(rustc -vV | sed -n 's/^host: //p' | tr 'a-z.-' 'A-Z__')
    export "CARGO_TARGET_${host}_RUNNER=env LD_LIBRARY_PATH=$LAZARET_TEST_LIBRARIES"
    if grep -qsw avx2 /proc/cpuinfo; then lazaret_hasten_lavapipe "$1"; fi
}

lazaret_hasten_lavapipe() {
    local quick
    quick=$1/quick-$(lazaret_checksum <tests/quick_lavapipe.cpp)
    if [ ! -e "$quick/installed" ]; then
        # LLVM takes its options once, so the driver must stay loaded.
        mkdir -p "$quick" &&
            "${CXX:-c++}" -std=c++17 -shared -fPIC -o "$quick/driver.so" tests/quick_lavapipe.cpp \
                -Wl,--no-as-needed,-z,nodelete,-rpath,"$1/lib" "$1"/lib/{libvulkan_lvp.so,libLLVM-*.so} &&
            sed "s|\"library_path\": \".*\"|\"library_path\": \"$quick/driver.so\"|" \
                "$VK_DRIVER_FILES" >"$quick/driver.json" &&
            touch "$quick/installed" || return 1
    fi
    export VK_DRIVER_FILES=$quick/driver.json MESA_SHADER_CACHE_DIR=$quick/shaders
    # No optimising, and no AVX-512, so that every machine compiles the same code.
    export GALLIVM_PERF=nopt GALLIUM_OVERRIDE_CPU_CAPS=avx
}

lazaret_use_etcd() {
    lazaret_expose "$1" bin/{etcd,etcdctl} && export PATH=$1/exposed:$PATH
}

lazaret_use_llama_server() {
    export LAZARET_TEST_LLAMA_SERVER=$1/bin/llama-server
}

lazaret_use_helm() {
    lazaret_expose "$1" bin/helm && export PATH=$1/exposed:$PATH
}

lazaret_use_docker_compose() {
    lazaret_expose "$1" bin/docker-compose && export PATH=$1/exposed:$PATH
}

lazaret_as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo -n "$@"; fi
}

lazaret_from_debian() {
    echo "Installing Debian's $*" >&2
    lazaret_as_root apt-get update -qq &&
        lazaret_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
            --no-install-recommends "$@" >/dev/null
}

lazaret_use_debian_package() {
    command -v dpkg-shlibdeps >/dev/null && command -v systemd-analyze >/dev/null && return
    [ "${CI:-}" = true ] || { lazaret_left_out+=(debian_package) && return; }
    lazaret_from_debian dpkg-dev systemd
}

lazaret_use_namespaces() {
    if [ "${CI:-}" = true ]; then
        command -v ip >/dev/null || lazaret_from_debian iproute2
    elif ! unshare --map-root-user --net ip link add one type veth 2>/dev/null; then
        lazaret_left_out+=(namespaces)
    fi
}

# conda-forge's has no promtool. Debian's is only unpacked, since installing it starts a server.
lazaret_use_prometheus() {
    local prefix=$lazaret_cache/prometheus-debian
    command -v prometheus >/dev/null && command -v promtool >/dev/null && return
    if [ ! -e "$prefix/installed" ]; then
        [ "${CI:-}" = true ] || { lazaret_left_out+=(prometheus) && return; }
        lazaret_as_root apt-get update -qq && rm -rf "$prefix" && mkdir -p "$prefix" && (
            cd "$prefix" && apt-get download -qq prometheus || exit 1
            # It is a package of its own from Debian 13 on.
            apt-get download -qq promtool 2>/dev/null
            for package in *.deb; do dpkg-deb --extract "$package" . || exit 1; done
            [ -x usr/bin/promtool ] && rm ./*.deb && touch installed
        ) || return 1
    fi
    export PATH=$prefix/usr/bin:$PATH
}

# conda-forge has no Chromium. Debian's changes the system, so only CI installs it.
lazaret_use_chromium() {
    local name
    for name in "${LAZARET_TEST_CHROMIUM:-}" chromium chromium-browser google-chrome; do
        LAZARET_TEST_CHROMIUM=$(command -v "$name") && export LAZARET_TEST_CHROMIUM && return
    done
    [ "${CI:-}" = true ] || { lazaret_left_out+=(chromium) && return; }
    lazaret_from_debian chromium &&
        LAZARET_TEST_CHROMIUM=$(command -v chromium) && export LAZARET_TEST_CHROMIUM
}

mkdir -p "$lazaret_cache" &&
    lazaret_use_python &&
    lazaret_use_chromium &&
    lazaret_use_namespaces &&
    lazaret_use_prometheus &&
    lazaret_use_debian_package &&
    lazaret_from_conda vulkan mesa-lavapipe=26 vulkan-validation-layers=1.4 libvulkan-loader=1.4 &&
    lazaret_from_conda etcd etcd=3.4 &&
    lazaret_from_conda helm kubernetes-helm=4 &&
    lazaret_from_conda docker_compose docker-compose=5 &&
    lazaret_from_conda llama_server 'llama.cpp=9222=cpu*'
