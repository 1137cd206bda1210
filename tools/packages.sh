# The Debian and Ubuntu packages that the scripts beside this one need, and how they get them.
# shellcheck shell=bash disable=SC2034

build_packages=(
    gcc libc6-dev dpkg-dev meson ninja-build pkg-config
    libopenblas-dev libsleef-dev
    zlib1g-dev libjansson-dev libxxhash-dev
    dataset-fashion-mnist
)

# Without these the build leaves out a plugin or the ONNX importer.
optional_packages=(
    libvulkan-dev libshaderc-dev g++ mesa-vulkan-drivers
    ocl-icd-opencl-dev
    libonnx-dev libprotobuf-c-dev protobuf-c-compiler
)

wheel_packages=(python3-dev python3-venv ca-certificates)

test_packages=(
    libcmocka-dev libopenblas0-openmp git xz-utils locales
    vulkan-validationlayers pocl-opencl-icd oclgrind
    libopenmpi-dev openmpi-bin
    graphviz libxml2-utils man-db abigail-tools
    clang-format clang-tidy shellcheck mypy
)

fuzz_packages=(clang libclang-rt-dev llvm libcmocka-dev python3-venv ca-certificates)

# From conda-forge, for the sdk stage and the wheel. Everything that compiles a kernel is pinned.
sdk_packages=(
    libvulkan-headers==1.4.341.0
    shaderc==2026.3 glslang==16.6.0 spirv-tools==2026.4
    mesa-lavapipe==26.2.3 libllvm23==23.1.3
)
sdk_prefix=$PWD/build-sdk-prefix

# The exit status of a stage that could not run all of its tests here.
readonly skipped=77

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "That needs root, and sudo is missing. Run this as root: $*" >&2
        return 1
    fi
}

# Installs those of the named packages that are missing. One that this release of the system does
# not offer is left to the build, which says what it then lacks.
install_packages() {
    local package missing=() offered=()
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here; install your system's equivalents of: $*" >&2
        return
    fi
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    echo "Installing with apt-get: ${missing[*]}" >&2
    # One unreachable source must not keep us from the packages of the others.
    as_root apt-get update -qq || echo "Going on with the package lists there are." >&2
    for package in "${missing[@]}"; do
        if [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]]; then
            offered+=("$package")
        else
            echo "This system does not offer $package." >&2
        fi
    done
    ((${#offered[@]})) || return 0
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${offered[@]}"
}

# Installs sdk_packages into sdk_prefix, unless a finished installation of them is there.
install_sdk() {
    # The stamp is written last. It names the prefix too, as the installed files hold its path.
    local stamp=$sdk_prefix/tenon-installed wanted="$sdk_prefix ${sdk_packages[*]}"
    [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
    if ! command -v micromamba >/dev/null; then
        echo "Skipped: this needs micromamba, to install a newer shaderc and lavapipe." >&2
        return "$skipped"
    fi
    echo "Installing from conda-forge into $sdk_prefix: ${sdk_packages[*]}" >&2
    # Meson remembers the versions that it found, so the builds go with the prefix.
    rm -rf "$sdk_prefix" build-sdk-test build-wheel/meson
    micromamba create --yes --quiet --prefix "$sdk_prefix" --override-channels \
        --channel conda-forge "${sdk_packages[@]}"
    echo "$wanted" >"$stamp"
}

# Installs the named packages from PyPI into a virtual environment, which is made if it is missing.
install_python_packages() {
    local folder=$1
    shift
    [[ -f $folder/installed && $(<"$folder/installed") == "$*" ]] && return
    echo "Installing from PyPI into $folder/: $*" >&2
    /usr/bin/python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --no-compile "$@"
    echo "$*" >"$folder/installed"
}

# Configures a build folder, new or old, with the given options.
configure() {
    local folder=$1
    shift
    if [[ -f $folder/build.ninja ]]; then
        meson setup --reconfigure "$folder" "$@"
    else
        meson setup "$folder" "$@"
    fi
}

# The same, and compiles it.
build_in() {
    configure "$@"
    meson compile -C "$1"
}

# Builds a wheel as pip would, into the given folder and with the given options of Meson. What is
# compiled stays in build-wheel/meson for the next one.
wheel_tools=$PWD/build-wheel/tools/bin
build_wheel() {
    local folder=$1
    shift
    install_python_packages build-wheel/tools meson-python==0.22.1 meson==1.13.1 cffi==2.1.1 \
        auditwheel==6.8.2 patchelf==0.19.3.0 build==1.6.1 wheel==0.48.0
    PATH=$wheel_tools:$PATH python -m build --wheel --no-isolation --outdir "$folder" \
        -Cbuild-dir=build-wheel/meson -Ccompile-args=--quiet "${@/#/-Csetup-args=}"
}

# ONNX's own cases. The package has only the Python that makes them.
onnx_version=1.24.0
write_onnx_cases() {
    local folder=build-onnx-cases
    [[ -f $folder/version && $(<"$folder/version") == "$onnx_version" ]] && return
    install_python_packages "$folder/venv" "onnx==$onnx_version"
    "$folder/venv/bin/python" tests/onnx/write_cases.py "$folder"
}
