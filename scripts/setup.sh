#!/bin/sh
# Makes .venv with Passlens and its development tools, and sees to the system packages that they need.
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
if [ -n "$packages" ]; then
    if [ "$(id -u)" -ne 0 ]; then
        printf 'Some system packages are missing. Run this, then try again:\n\n' >&2
        printf '    sudo apt-get update && sudo apt-get install -y %s\n\n' "$packages" >&2
        exit 1
    fi
    apt-get update -q
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends $packages
fi

if ! cmp -s pyproject.toml .venv/installed.toml; then
    echo "Installing Passlens into .venv; the first time this downloads about 500 MB."
    "$python" -m venv .venv
    .venv/bin/pip install -q --disable-pip-version-check -e '.[dev]'
    cp pyproject.toml .venv/installed.toml
fi
