"""Builds the ssh command, and explains its failures to the user."""

from __future__ import annotations

import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence

from passlens.version import __version__
from passlens_app.remote.protocol import PATIENCE_S, RemoteError

# Constant, and quoted alike for every login shell. Commands that ssh starts seldom have ~/.local/bin on their path.
_REMOTE_COMMAND = """sh -c 'PATH="$HOME/.local/bin:$PATH"; exec passlens serve'"""
# Some ssh configs hand the destination to a shell (ProxyCommand), so it may hold nothing that a shell acts on.
_DESTINATION = re.compile(
    r"""(ssh://)? (?P<user>\w[\w.+@-]*@)?
    ( (?P<name>\w[\w.%+-]*) | \[(?P<bracketed>[\da-f:][\w:.%]*)\] | (?P<bare>[\da-f]*:[\da-f]*:[\w:.%]*)$ )
    (:(?P<port>\d{1,5}))?""",
    re.VERBOSE | re.IGNORECASE,
)
_SETTINGS = {
    "BatchMode": "yes",  # the window has no terminal to ask on, and Passlens handles no secret
    "StrictHostKeyChecking": "yes",
    "ConnectTimeout": 30,
    "ServerAliveInterval": PATIENCE_S // 4,
    "ServerAliveCountMax": 4,
    "ControlMaster": "no",  # uses a shared connection that is open, and leaves none behind
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
    "LogLevel": "INFO",  # failures are recognised by what ssh prints
}
# OpenSSH has these from 8.7 on, and refuses a setting that it does not know.
_NEWER_SETTINGS = {"StdinNull": "no", "SessionType": "default", "ForkAfterAuthentication": "no"}
_MOST_JUMPS = 5
_SSH_FAILED, _NOT_FOUND = 255, 127


def command(destination: str) -> list[str]:
    *port, host = address(destination)
    if not shutil.which("ssh"):
        raise RemoteError("Remote runs need ssh, which is missing. Run: sudo apt-get install openssh-client")
    return ["ssh", "-T", "-a", "-x", *_settings(destination), *port, "--", host, _REMOTE_COMMAND]


def address(destination: str) -> list[str]:
    """Returns a destination as ssh's arguments: the port option if there is one, then [user@]host."""
    found = _DESTINATION.fullmatch(destination)
    if not found or not 0 < int(found["port"] or 22) < 1 << 16:
        raise RemoteError(
            f"{destination!r} is not an ssh destination. Write it as user@host, user@host:port, or a Host of your "
            "ssh config."
        )
    host = (found["user"] or "") + (found["name"] or found["bracketed"] or found["bare"])
    return ["-p", found["port"], host] if found["port"] else [host]


def _settings(destination: str, through: Sequence[str] = (), jumps: int = 0) -> list[str]:
    """Returns the options that override the user's ssh config. ssh does not pass them on to a jump host, so the jump is
    written out as a ProxyCommand.
    """
    if jumps > _MOST_JUMPS:
        raise RemoteError(
            f"{destination} lies behind over {_MOST_JUMPS} jump hosts. Look for a loop in your ssh config."
        )
    asked = ["ssh", "-G", *_spelt(_NEWER_SETTINGS), *address(destination)]
    config = subprocess.run(asked, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if "Bad configuration option: stdinnull" in config.stderr:
        return _spelt(_SETTINGS)
    settings = _spelt(_SETTINGS | _NEWER_SETTINGS)
    if not through and (listed := re.search(r"^proxyjump (\S+)$", config.stdout, re.MULTILINE)):
        through = listed[1].split(",")
    if through:
        *earlier, last = through
        *port, host = address(last)
        hop = shlex.join(["ssh", *_settings(last, earlier, jumps + 1), *port, host]).replace("%", "%%")
        settings.append(f"-oProxyCommand={hop} -W '[%h]:%p'")
    return settings


def _spelt(settings: Mapping[str, object]) -> list[str]:
    return [f"-o{name}={value}" for name, value in settings.items()]


def no_greeting(destination: str, status: int, printed: str) -> RemoteError:
    """Returns an error that explains why ssh ended before Passlens answered."""
    said, login = last_line(printed), shlex.join(["ssh", *address(destination)])
    if status == _NOT_FOUND:
        return RemoteError(f"Passlens is not installed on {destination}. {_how_to_install(destination)}")
    if status != _SSH_FAILED:
        return RemoteError(f"Passlens does not start on {destination} ({said}). {_how_to_install(destination)}")
    named = re.search(r"[Hh]ost key (?:is known )?for (\S+) (?:has changed|and you)", printed)  # perhaps a jump host
    whose = named[1] if named else destination
    if "IDENTIFICATION HAS CHANGED" in printed:
        return RemoteError(
            f"The host key of {whose} has changed, so nothing was sent. "
            f"Ask its administrator why; `{login}` shows both keys' details."
        )
    if "Host key verification failed" in printed:
        return RemoteError(f"The host key of {whose} is not known yet. Run `{login}` once, and check its fingerprint.")
    if "Permission denied" in printed:
        install = shlex.join(["ssh-copy-id", *address(destination)])
        return RemoteError(
            f"{destination} accepts none of your keys, and Passlens asks for no password. "
            f"Unlock your key with `ssh-add`, or install it with `{install}`."
        )
    return RemoteError(f"Cannot reach {destination} ({said}). Check that `{login}` works.")


def mismatch(destination: str, version: str) -> RemoteError:
    return RemoteError(
        f"{destination} has Passlens {version}, and this is {__version__}. {_how_to_install(destination)}"
    )


def last_line(printed: str) -> str:
    lines = [line.strip(" │╭╮╰╯─.\r") for line in printed.splitlines()]
    return next((line for line in reversed(lines) if line), "ssh gave no reason")


def _how_to_install(destination: str) -> str:
    unpack = (
        "cd && mkdir -p .local/opt .local/bin && rm -rf .local/opt/passlens && tar -xzC .local/opt"
        " && ln -sf ../opt/passlens/bin/passlens .local/bin/"
    )
    tarball = f"passlens-{__version__}-linux-x86_64.tar.gz"
    return f"To install this version there, run: {shlex.join(['ssh', '-T', *address(destination), unpack])} < {tarball}"
