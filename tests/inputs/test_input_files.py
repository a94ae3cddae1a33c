"""A damaged or unsuitable file for --inputs gets a clear error."""

import zipfile

import numpy as np
import pytest

import passlens
from passlens import Error
from passlens.inputs.npz import read_inputs
from tests.support.graphs import Model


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


def test_an_array_that_was_saved_without_a_name_is_explained(tmp_path):
    m = Model()
    proto = m.proto(m.Relu(m.input(3)))
    np.savez(tmp_path / "in.npz", *m.feeds.values())
    with pytest.raises(Error, match=r"'arr_0'\. Use one of: x0\. .*numpy\.savez\(file, NAME=array\)"):
        passlens.compile(proto, "cpu", inputs=read_inputs(tmp_path / "in.npz"))
