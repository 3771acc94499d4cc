#!/usr/bin/env bash
# tools/emulate.sh arm|windows PYTEST_ARGUMENT...
# Run tests on an emulated platform. It needs x86-64 Debian and root, and micromamba for Windows.
# The first run installs that platform's Python 3.11 under build/. Emulation says nothing of speed.
set -euo pipefail
cd "$(dirname "$0")/.."
platform=$1
shift
home=${EMULATION_FOLDER:-$PWD/build}/$platform
packages=(numba scipy click tqdm scikit-learn pytest hypothesis ml_dtypes colorama)

fetch_wheels() {
    python3 -m pip install --quiet --upgrade --no-compile --only-binary :all: --python-version 3.11 \
        --target "$home/packages" "${@/#/--platform=}" "${packages[@]}"
}

install_arm() {
    apt-get install -qq qemu-user
    # A separate state for apt, so that the host's architectures stay as they are.
    mkdir -p "$home"/apt/{lists,archives}/partial
    touch "$home/apt/status"
    cat >"$home/apt/config" <<EOF
APT { Architecture "arm64"; Architectures "arm64"; Sandbox::User "root"; Install-Recommends "false"; };
Dir { State "$home/apt"; State::status "$home/apt/status"; Cache "$home/apt"; };
EOF
    apt-get -c "$home/apt/config" update -qq
    apt-get -c "$home/apt/config" install -qq --download-only python3.11 libstdc++6 libgomp1
    find "$home/apt/archives" -name '*.deb' -exec dpkg-deb --extract {} "$home/system" \;
    fetch_wheels manylinux{2014,_2_27,_2_28}_aarch64
}

python_arm() {
    # Python takes this script for its own executable, so the processes that tests start are emulated too.
    cat >"$home/system/usr/bin/python" <<EOF
#!/bin/sh
exec qemu-aarch64 -cpu neoverse-n1 -L "$home/system" -0 "\$0" "$home/system/usr/bin/python3.11" "\$@"
EOF
    chmod +x "$home/system/usr/bin/python"
    PYTHONPATH=.:$home/packages "$home/system/usr/bin/python" "$@"
}

export WINEDEBUG=-all WINEPREFIX=$home/wine

install_windows() {
    apt-get install -qq --no-install-recommends wine wine64
    # conda-forge's Python brings Microsoft's C runtime, which NumPy needs in the place of Wine's.
    micromamba create --quiet --yes --platform win-64 --channel conda-forge --prefix "$home/system" python=3.11
    wine winecfg -v win10 </dev/null
    fetch_wheels win_amd64
}

python_windows() {
    # Under Wine, Python's standard streams must be pipes or a terminal.
    : | WINEDLLOVERRIDES=ucrtbase=n,b PYTHONPATH=".;Z:$home/packages" wine "$home/system/python.exe" "$@" 2>&1 | cat
}

if [[ ! -e $home/ready ]]; then
    mkdir -p "$home"
    apt-get update -qq
    "install_$platform"
    touch "$home/ready"
fi
"python_$platform" -m pytest "$@"
