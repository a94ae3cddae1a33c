#!/bin/sh
# Makes .venv with Passlens and its development tools, and sees to the system packages that they need.
# Arguments name further Debian packages, for tests.
set -eu
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "Passlens needs Python 3.11 or later. Name one like this: make run PYTHON=python3.12" >&2
    exit 1
fi

packages=$("$python" app/passlens_app/desktop.py)
if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    packages="$packages $("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
fi
for package in "$@"; do
    case $package in
        openssh-server) program=sshd ;;
        xvfb) program=Xvfb ;;
        desktop-file-utils) program=desktop-file-validate ;;
        *) program=$package ;;
    esac
    PATH="$PATH:/usr/sbin" command -v "$program" >/dev/null || packages="$packages $package"
done
packages=${packages# }
if [ -n "$packages" ]; then
    # Debian starts the ssh service that it installs. The tests need only its program, which they run on loopback.
    case $packages in
        *openssh-server*) [ -d /run/systemd/system ] && stop_sshd="systemctl disable --now ssh.socket ssh.service" ;;
    esac
    if [ "$(id -u)" -ne 0 ]; then
        printf 'Some system packages are missing. Run this, then try again:\n\n' >&2
        printf '    sudo apt-get update && sudo apt-get install -y %s\n\n' "$packages${stop_sshd:+ && sudo $stop_sshd}" >&2
        exit 1
    fi
    apt-get update -q
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends $packages
    ${stop_sshd:-}
fi

if ! cmp -s pyproject.toml .venv/installed.toml; then
    echo "Installing Passlens into .venv; the first time this downloads about 500 MB."
    "$python" -m venv .venv
    .venv/bin/pip install -q --disable-pip-version-check -e '.[dev]'
    cp pyproject.toml .venv/installed.toml
fi
