# Installs what the tests need, once, and points the environment at it. Source it in bash from the
# root of the checkout, and `cargo test` and `pytest` then work by themselves.
#
# Everything goes under LAZARET_TEST_CACHE, in a folder named for a checksum of what was asked for,
# so checkouts that ask for different versions can share it.

lazaret_cache=${LAZARET_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lazaret/tests}

lazaret_use_python() {
    local venv
    venv=$lazaret_cache/python-$({ python3 --version && cat tests/requirements.txt; } | cksum | cut -d' ' -f1)
    if [ ! -e "$venv/installed" ]; then
        if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "The tests need Python 3.11 or later, as python3." >&2
            return 1
        fi
        echo "Installing Python packages in $venv" >&2
        python3 -m venv --clear "$venv" &&
            "$venv/bin/pip" install --quiet --disable-pip-version-check -r tests/requirements.txt &&
            touch "$venv/installed" || return 1
    fi
    export PATH=$venv/bin:$PATH
}

# Leaves LAZARET_TEST_LIBRARIES unset if there is no micromamba to install with.
lazaret_use_vulkan() {
    local packages=(mesa-lavapipe=26 vulkan-validation-layers=1.4 libvulkan-loader=1.4)
    local prefix library host
    prefix=$lazaret_cache/vulkan-$(echo "${packages[*]}" | cksum | cut -d' ' -f1)
    unset LAZARET_TEST_LIBRARIES
    if [ ! -e "$prefix/installed" ]; then
        command -v micromamba >/dev/null || return 0
        echo "Installing lavapipe and the validation layers in $prefix" >&2
        rm -rf "$prefix"
        micromamba create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "${packages[@]}" && mkdir "$prefix/exposed" || return 1
        # Lazaret loads the C++ runtime before the driver does, and the driver needs its own, newer one.
        for library in libvulkan.so.1 libVkLayer_khronos_validation.so libstdc++.so.6 libgcc_s.so.1; do
            ln -s "../lib/$library" "$prefix/exposed/" || return 1
        done
        touch "$prefix/installed"
    fi
    export VK_DRIVER_FILES=$prefix/share/vulkan/icd.d/lvp_icd.$(uname -m).json
    export VK_LAYER_PATH=$prefix/share/vulkan/explicit_layer.d
    # Only the programs under test see these libraries: cargo, the compilers and Python do not.
    export LAZARET_TEST_LIBRARIES=$prefix/exposed
    host=$(rustc -vV | sed -n 's/^host: //p' | tr 'a-z.-' 'A-Z__')
    export "CARGO_TARGET_${host}_RUNNER=env LD_LIBRARY_PATH=$LAZARET_TEST_LIBRARIES"
}

mkdir -p "$lazaret_cache" && lazaret_use_python && lazaret_use_vulkan
