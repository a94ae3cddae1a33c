"""A real sshd on loopback. Its keys, its home and the client's config all lie in one folder, and none is the user's."""

import contextlib
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Relay:
    """The network between the two sides: it counts what is sent, and can be cut."""

    def __init__(self, far_port):
        self._far_port, self._sockets, self.bytes_sent = far_port, [], 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(("127.0.0.1", self._far_port))
                self._sockets += [near, far]
                threading.Thread(target=self._pass_on, args=(near, far, True), daemon=True).start()
                threading.Thread(target=self._pass_on, args=(far, near, False), daemon=True).start()

    def _pass_on(self, source, sink, counted):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.bytes_sent += len(data) if counted else 0
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._listener)
        self.cut()


class Server:
    """An sshd that `ssh gpu-box` reaches with `bin` first on the path. Its other hosts each have one fault."""

    def __init__(self, folder):
        program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "These tests need sshd. Run: sudo apt-get install openssh-server"
        self.folder, self.home, self.bin = folder, folder / "home", folder / "bin"
        self.passlens = self.home / ".local/bin/passlens"
        self.store = self.home / ".cache/passlens/remote"
        (folder / "tmp").mkdir()
        for name in ("host", "user", "other"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
        self.install_passlens()
        self._link_tools()
        port = free_port()
        self.relay = Relay(port)
        self._write_configs(port)
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # root's sshd will not start without it
        log = folder / "sshd.log"
        log.touch()
        self._process = subprocess.Popen([program, "-D", "-E", log, "-f", folder / "sshd_config"])
        while "Server listening" not in log.read_text():
            assert self._process.poll() is None, log.read_text()
            time.sleep(0.02)

    def install_passlens(self):
        path = shlex.quote(os.environ.get("PYTHONPATH", ""))
        run = f'PYTHONPATH={path} exec {shlex.quote(sys.executable)} -m passlens_app "$@"'
        self.passlens.unlink(missing_ok=True)
        script(self.passlens, f"printf 'Welcome, from a login script'\n{run}")

    def _link_tools(self):
        """Makes the server's whole PATH, so that it finds no Passlens that this machine has installed."""
        (self.folder / "tools").mkdir()
        for name in ("sh", "mkdir", "rm", "tar", "gzip", "ln"):
            (self.folder / "tools" / name).symlink_to(shutil.which(name))

    def _write_configs(self, port):
        folder = self.folder
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/user.pub
            AuthenticationMethods publickey
            PidFile none
            StrictModes no
            PermitUserRC no
            SetEnv HOME={self.home} PATH={folder}/tools TMPDIR={folder}/tmp TEST_SSHD={folder}
        """)
        keys = {"gpu-box": "host", "locked": "host", "rekeyed": "other"}
        known = (f"{host} {(folder / f'{key}.pub').read_text()}" for host, key in keys.items())
        (folder / "known_hosts").write_text("".join(known))
        aliases = "\n".join(f"Host {host}\nHostKeyAlias {host}" for host in (*keys, "stranger"))
        (folder / "ssh_config").write_text(f"""
            {aliases}
            Host behind behind-stranger
                HostKeyAlias gpu-box
            Host behind
                ProxyJump gpu-box,gpu-box
            Host behind-stranger
                ProxyJump stranger
            Host behind* locked rekeyed stranger
                StdinNull yes
                SessionType none
                LogLevel QUIET
            Host locked
                IdentityFile {folder}/other
            Host * !locked
                IdentityFile {folder}/user
            Host *
                HostName 127.0.0.1
                Port {self.relay.port}
                User {getpass.getuser()}
                IdentitiesOnly yes
                IdentityAgent none
                UserKnownHostsFile {folder}/known_hosts
                GlobalKnownHostsFile /dev/null
                StrictHostKeyChecking no
                RequestTTY force
        """)
        script(self.bin / "ssh", f'exec {shutil.which("ssh")} -F {folder}/ssh_config "$@"')

    def processes(self):
        """Returns the command lines of both sides' running processes, which TEST_SSHD identifies."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("TEST_SSHD") == str(self.folder) and process.pid != os.getpid():
                    found.append(" ".join(process.cmdline()))
        return found + [child.name() for child in psutil.Process(self._process.pid).children()]

    def close(self):
        self.relay.close()
        self._process.terminate()
        self._process.wait()
