"""A file for --inputs that is not what it should be."""

import zipfile

import numpy as np
import pytest

from passlens import Error
from passlens.measure.inputs import read_inputs


def test_damage_anywhere_in_a_file_gets_a_message_or_does_not_matter(tmp_path):
    path, array = tmp_path / "in.npz", np.arange(12.0).reshape(3, 4)
    np.savez_compressed(path, x=array)
    sound, refused = path.read_bytes(), 0
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 0x55]) + sound[at + 1 :])
        try:
            arrays = read_inputs(path)
        except Error as error:
            refused += "in.npz" in str(error)
        else:
            assert all(np.array_equal(each, array) for each in arrays.values())
    assert refused > len(sound) / 2


def test_a_zip_of_other_things_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(Error, match=r"'notes\.txt' in it is no array"):
        read_inputs(tmp_path / "in.npz")
