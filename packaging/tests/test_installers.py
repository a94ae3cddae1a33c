"""The .deb and the archive in dist/, used by an ordinary user on a bare system."""

import json
import re
import shutil
import subprocess
import time

import pytest

from bare_root import BareRoot
from installer import DEB, MAX_DEB_BYTES, TARBALL, VERSION
from tree import PREFIX, SITE

SAMPLE = f"{SITE}/passlens_resources/samples/cnn.onnx"


@pytest.fixture(scope="module")
def display():
    with subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-screen", "0", "1600x1000x24"], stdout=subprocess.PIPE
    ) as server:
        yield ":" + server.stdout.readline().decode().strip()
        server.terminate()


@pytest.fixture(scope="module")
def root(tmp_path_factory, display):
    assert DEB.exists(), "There is no installer to test. Run: make installer"
    depends = subprocess.check_output(["dpkg-deb", "--field", DEB, "Depends"], text=True)
    system = BareRoot(tmp_path_factory.mktemp("bare") / "root", [entry.split()[0] for entry in depends.split(",")])
    shutil.copy(DEB, system.path / "root")
    shutil.copy(TARBALL, system.home)
    yield system
    shutil.rmtree(system.path)


@pytest.fixture(scope="module")
def files_before(root):
    return root.files()


@pytest.fixture(scope="module")
def installed(root, files_before):
    """The system with the package installed over an older version, which had a file that this one lacks."""
    older = root.path / "root/older"
    for name, text in {
        "DEBIAN/control": "Package: passlens\nVersion: 0.0.1\nArchitecture: amd64\nMaintainer: -\nDescription: -\n",
        "opt/passlens/retired": "",
    }.items():
        (older / name).parent.mkdir(parents=True)
        (older / name).write_text(text)
    root.run("sh", "-ec", f"dpkg-deb -b older && dpkg -i older.deb && dpkg -i {DEB.name} && rm -r older*", user="0")
    return root


@pytest.fixture(scope="module")
def sweep(installed):
    words = ("sweep", f"{PREFIX}/{SAMPLE}", "--target", "cpu", "--json", "-o", "sweep.passlens")
    return json.loads(installed.run("passlens", *words))["runs"]


def test_the_system_is_bare(root):
    programs = " ".join(path.name for path in (root.path / "usr/bin").iterdir())
    assert not re.search(r"\b(python[\d.]*|cc|gcc|clang|ld)( |$)", programs)
    assert root.run("tail", "-n", "+2", "/proc/net/route") == ""
    assert root.run("id", "-un") == "tester\n"


def test_the_package_has_its_desktop_files_and_notices(installed):
    assert DEB.stat().st_size <= MAX_DEB_BYTES
    assert installed.run("passlens", "--version") == f"passlens {VERSION}\n"
    assert not (installed.path / "opt/passlens/retired").exists()
    share = installed.path / "usr/share"
    subprocess.run(["desktop-file-validate", share / "applications/passlens.desktop"], check=True)
    entry, types = (
        (share / "applications/passlens.desktop").read_text(),
        (share / "mime/packages/passlens.xml").read_text(),
    )
    assert re.findall(r'pattern="(.*)"', types) == ["*.onnx", "*.passlens"]
    assert all(f"{name};" in entry for name in re.findall(r'mime-type type="(.*)"', types))
    assert (share / "icons/hicolor/scalable/apps/passlens.svg").is_file()
    notices = installed.run("cat", "/usr/share/doc/passlens/THIRD-PARTY-NOTICES.txt")
    assert all(
        part in notices for part in ("\ntriton 3.6", "\npython 3.", "LESSER GENERAL PUBLIC", "Open Font License")
    )


def test_a_sample_sweeps_on_the_cpu(sweep):
    outcomes = [(run["mode"], run["verification"]["status"], run["latency_ms"]["median"] > 0) for run in sweep]
    assert outcomes == [(mode, "passed", True) for mode in ("eager", "balanced", "max")]


@pytest.mark.parametrize("target", ["hip:gfx942", "cuda:sm_90", "cuda:sm_120"])
def test_a_sample_compiles_for_a_gpu(installed, target):
    words = ("profile", f"{PREFIX}/{SAMPLE}", "--target", target, "--precision", "fp16", "--mode", "eager", "--json")
    (run,) = json.loads(installed.run("passlens", *words))["runs"]
    winners = [c for problem in run["problems"] for c in problem["candidates"] if c["selected"]]
    assert len(winners) == len(run["problems"]) > 0
    assert all(winner["registers"] for winner in winners)
    assert (run["target"], run["latency_ms"]["median"]) == (target, None)


def test_a_sample_is_quantised(installed):
    """ONNX Runtime's quantiser imports parts of that package which nothing else uses."""
    words = ("quantize", f"{PREFIX}/{SAMPLE}", "--form", "int4", "-o", "int4.onnx", "--json")
    assert json.loads(installed.run("passlens", *words))["quantised_layers"] > 0


def test_the_drivers_bindings_survive_the_pruning(installed):
    installed.run(f"{PREFIX}/python/bin/python3", "-c", "import cuda.bindings.driver; from hip import hip")


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("html", b"<!doctype html")])
def test_a_profile_gives_a_report(installed, sweep, suffix, start):
    installed.run("passlens", "report", "sweep.passlens", "-o", f"report.{suffix}")
    assert (installed.home / f"report.{suffix}").read_bytes().lower().startswith(start.lower())


def test_the_window_opens(installed, sweep, display):
    # Only the window is killed. Ending the namespace would be a power cut, which leaves temporary files behind.
    # The window's helper processes inherit descriptor 3, so `cat` waits for them.
    script = "{ passlens window sweep.passlens 3>&1 & read -r line; kill -KILL $!; } | cat"
    command = installed.command("sh", "-c", script, DISPLAY=display)
    search = ["env", f"DISPLAY={display}", "xdotool", "search", "--onlyvisible", "--name", "sweep.*Passlens"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as window:
        end, shown = time.monotonic() + 60, False
        while not shown and time.monotonic() < end:
            time.sleep(1)
            shown = subprocess.run(search, capture_output=True).returncode == 0
        printed = window.communicate("\n", timeout=120)[1]
    assert shown and "Traceback" not in printed, printed


def test_upgrade_and_removal_leave_the_users_files_and_nothing_else(installed, sweep, files_before):
    def users_files():
        return {path: path.stat().st_mtime_ns for path in installed.home.rglob("*")}

    kept = users_files()
    installed.run("dpkg", "-i", DEB.name, user="0")
    installed.run("passlens", "show", "/home/tester/sweep.passlens", user="0")  # root could write into /opt
    installed.run("dpkg", "--remove", "passlens", user="0")
    assert users_files() == kept
    # dpkg also takes away an empty /opt.
    assert (installed.files() ^ files_before) - {"opt"} == set()


def test_the_archive_runs_from_any_folder_without_root(root):
    root.run("sh", "-ec", f"mkdir 'my tools' && tar -xzf {TARBALL.name} -C 'my tools' && ln -s my*/*/bin/passlens link")
    (root.home / "numpy.py").write_text("raise SystemExit('the Python of the user is in the way')")
    words = ("profile", f"my tools/passlens/{SAMPLE}", "--mode", "eager", "--json", "-o", "eager.passlens")
    (run,) = json.loads(root.run("./link", *words, PYTHONPATH="/home/tester", PYTHONHOME="/absent"))["runs"]
    assert run["verification"]["status"] == "passed"
    root.run("./link", "window", "eager.passlens", "--screenshot", "window.png")
    assert (root.home / "window.png").stat().st_size > 10_000
