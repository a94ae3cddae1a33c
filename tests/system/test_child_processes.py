"""The import path of a child process."""

import os
import subprocess
import sys
from pathlib import Path

from passlens.system.processes import child_environment

SCRIPT = "from passlens.system.processes import child_environment; print(child_environment()['PYTHONPATH'])"


def test_a_workers_children_find_the_packages_in_the_first_entry_of_pythonpath(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    printed = subprocess.check_output([sys.executable, "-P", "-c", SCRIPT], env=environment, text=True)
    assert printed.split(os.pathsep)[0] == str(tmp_path)


def test_the_modules_of_passlens_hide_none_of_pythons_in_a_child():
    script = "import importlib.util as util; print(util.find_spec('profile').origin, util.find_spec('options'))"
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], env=child_environment(), text=True)
    assert printed.split() == [str(Path(os.__file__).with_name("profile.py")), "None"]
