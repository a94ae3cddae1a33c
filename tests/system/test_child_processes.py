import os
import subprocess
import sys

SCRIPT = "from passlens.system.processes import child_environment; print(child_environment()['PYTHONPATH'])"


def test_a_workers_children_find_the_packages_in_the_first_entry_of_pythonpath(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    printed = subprocess.check_output([sys.executable, "-P", "-c", SCRIPT], env=environment, text=True)
    assert printed.split(os.pathsep)[0] == str(tmp_path)
