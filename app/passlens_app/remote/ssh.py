"""The ssh command, and what to tell the user when it fails."""

from __future__ import annotations

import re
import shlex
import shutil

from passlens.version import __version__
from passlens_app.remote.protocol import PATIENCE_S, RemoteError

# Constant, and quoted alike for every login shell. Commands that ssh starts seldom have ~/.local/bin on their path.
_FAR_COMMAND = """sh -c 'PATH="$HOME/.local/bin:$PATH"; exec passlens serve'"""
# Some ssh configs hand the destination to a shell (ProxyCommand), so it may hold nothing that a shell acts on.
_DESTINATION = re.compile(r"(ssh://)?(\w[\w.+@-]*@)?([\w:][\w.:%+-]*|\[[\da-fA-F:.]+\](:\d+)?)")
_SETTINGS = {
    "BatchMode": "yes",  # the window has no terminal to ask on, and Passlens handles no secret
    "StrictHostKeyChecking": "yes",
    "ConnectTimeout": 30,
    "ServerAliveInterval": PATIENCE_S // 4,
    "ServerAliveCountMax": 4,
    "ControlMaster": "no",  # uses a shared connection that is open, and leaves none behind
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
}
_SSH_FAILED, _NOT_FOUND = 255, 127


def command(destination: str) -> list[str]:
    if not _DESTINATION.fullmatch(destination):
        raise RemoteError(
            f"{destination!r} is not an ssh destination. "
            "Write it as user@host, ssh://user@host:port, or a Host of your ssh config."
        )
    if not shutil.which("ssh"):
        raise RemoteError("Remote runs need ssh, which is missing. Run: sudo apt-get install openssh-client")
    settings = [f"-o{name}={value}" for name, value in _SETTINGS.items()]
    return ["ssh", "-T", "-a", "-x", *settings, "--", destination, _FAR_COMMAND]


def no_greeting(destination: str, status: int, printed: str) -> RemoteError:
    """Why ssh ended before Passlens answered."""
    said, login = last_words(printed), shlex.join(["ssh", destination])
    if status == _NOT_FOUND:
        return RemoteError(f"Passlens is not installed on {destination}. {_how_to_install(destination)}")
    if status != _SSH_FAILED:
        return RemoteError(f"Passlens does not start on {destination} ({said}). {_how_to_install(destination)}")
    if "IDENTIFICATION HAS CHANGED" in printed:
        return RemoteError(
            f"The host key of {destination} has changed, so nothing was sent. "
            f"Ask its administrator why; `{login}` shows both keys' details."
        )
    if "Host key verification failed" in printed:
        return RemoteError(
            f"The host key of {destination} is not known yet. Run `{login}` once, and check its fingerprint."
        )
    if "Permission denied" in printed:
        return RemoteError(
            f"{destination} accepts none of your keys, and Passlens asks for no password. "
            f"Unlock your key with `ssh-add`, or install it with `{shlex.join(['ssh-copy-id', destination])}`."
        )
    return RemoteError(f"Cannot reach {destination} ({said}). Check that `{login}` works.")


def mismatch(destination: str, version: str) -> RemoteError:
    return RemoteError(
        f"{destination} has Passlens {version}, and this is {__version__}. {_how_to_install(destination)}"
    )


def last_words(printed: str) -> str:
    lines = [line.strip(" │╭╮╰╯─.\r") for line in printed.splitlines()]
    return next((line for line in reversed(lines) if line), "ssh gave no reason")


def _how_to_install(destination: str) -> str:
    unpack = (
        "cd && mkdir -p .local/opt .local/bin && rm -rf .local/opt/passlens && tar -xzC .local/opt"
        " && ln -sf ../opt/passlens/bin/passlens .local/bin/"
    )
    tarball = f"passlens-{__version__}-linux-x86_64.tar.gz"
    return f"To install this version there, run: {shlex.join(['ssh', '-T', destination, unpack])} < {tarball}"
