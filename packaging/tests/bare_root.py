"""A Debian 12 system with only what the .deb depends on, entered without a network."""

import os
import subprocess

USER = "1000"
HOME = "/home/tester"
# The X server stays outside, since its libraries would hide one that the .deb forgets to ask for.
_ENTER = """
root=$1; shift
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
mount --bind /tmp/.X11-unix "$root/tmp/.X11-unix"
chroot "$@"  # not exec: a process that changes its user is no longer killed with its parent
exit
"""


class BareRoot:
    def __init__(self, path, packages):
        assert os.geteuid() == 0, "Making and entering a bare system needs root. Run: sudo make test-installer"
        self.path, self.home = path, path / HOME.lstrip("/")
        flags = ["--quiet", "--variant=minbase", f"--include={','.join(packages)}"]
        subprocess.run(["unshare", "--mount", "mmdebstrap", *flags, "bookworm", path], check=True)
        (path / "tmp/.X11-unix").mkdir()
        self.run("useradd", "--create-home", "--uid", USER, "tester", user="0")

    def command(self, *words, user=USER, **environment):
        spaces = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
        environment |= {"PATH": "/usr/sbin:/usr/bin", "HOME": HOME if user == USER else "/root", "LANG": "C.UTF-8"}
        clean = ["env", "-i", "-C", environment["HOME"], *(f"{name}={value}" for name, value in environment.items())]
        return [*spaces, "sh", "-ec", _ENTER, "sh", self.path, f"--userspec={user}:{user}", self.path, *clean, *words]

    def run(self, *words, **options):
        done = subprocess.run(self.command(*words, **options), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def files(self):
        """Returns every path, apart from users' files and the records that dpkg keeps of any package."""
        names = (str(path.relative_to(self.path)) for path in self.path.rglob("*"))
        return {name for name in names if not name.startswith(("home/", "var/lib/dpkg/", "var/log/"))}
