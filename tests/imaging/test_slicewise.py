import tracemalloc
from itertools import permutations

import numpy as np
import pytest

from petac.imaging.dicom.stack import Stack
from petac.imaging.files import read_volume, write_volume
from petac.imaging.slicewise import slicewise
from petac.imaging.volume import Volume
from petac.report.pictures import Layer, planes

WHOLE = Volume(np.random.default_rng(0).random((40, 30, 20), np.float32), np.diag([2.0, 2.0, 3.0, 1.0]))
COMPUTED = slicewise(WHOLE.values.shape, WHOLE.affine, WHOLE.values.__getitem__)


def test_parts_and_the_whole_are_those_of_the_array():
    for where in (np.s_[:, :, 7], np.s_[3:9, 5:6, 2:19], np.s_[:, :, :]):
        np.testing.assert_array_equal(COMPUTED.values[where], WHOLE.values[where], strict=True)
    np.testing.assert_array_equal(np.asarray(COMPUTED.values), WHOLE.values, strict=True)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_it_is_transposed_as_the_array_is(order):
    computed, expected = COMPUTED.values.transpose(order), WHOLE.values.transpose(order)
    np.testing.assert_array_equal(computed[3:9, 5:6, 2:19], expected[3:9, 5:6, 2:19], strict=True)
    np.testing.assert_array_equal(np.asarray(computed), expected, strict=True)


def test_tilted_uneven_slices_are_resampled_as_they_are_read():
    heights_mm = 3.0 * np.arange(20) + (np.arange(20) > 9)
    stack = Stack(WHOLE, np.outer(heights_mm, [0, 0.2, 1]), [None] * 20)
    whole, computed = stack.regular(WHOLE.values).values, stack.regular_slices(COMPUTED.values).values
    assert not isinstance(computed, np.ndarray)
    for where in (np.s_[:, :, 7], np.s_[3:30:2, 5:6, 2:19], np.s_[:, :, :]):
        np.testing.assert_allclose(computed[where], whole[where], atol=1e-6)


def test_its_pictures_are_those_of_the_array():
    whole, computed = (planes("", [Layer("", one, (0, 1))]) for one in (WHOLE, COMPUTED))
    assert computed.views == whole.views


@pytest.mark.parametrize("name", ["long.nii.gz", "long.nii", "long.nrrd"])
def test_it_is_written_without_being_whole_in_memory(tmp_path, name):
    like = Volume(np.broadcast_to(np.float32(0), (128, 96, 400)), WHOLE.affine)
    numbered = slicewise(like.values.shape, like.affine, lambda box: like.values[box] + np.arange(400)[box[2]])
    tracemalloc.start()
    write_volume(numbered, tmp_path / name)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < like.values.nbytes / 4
    assert (read_volume(tmp_path / name).values == np.arange(400)).all()
