import gzip

import numpy as np
import pytest
from hypothesis import given

from petac.errors import InputError
from petac.imaging.volume import Volume
from petac.server.web.labelmap import pack, unpack
from tests.server.web.poses import orientations

LABEL = Volume(np.random.default_rng(0).integers(0, 3, (5, 4, 3), np.uint8), np.diag([1.0, 2, 3, 1]))


@given(orientations())
def test_the_viewer_gets_the_same_bytes_however_the_case_is_stored_and_they_come_back(turn):
    stored = turn(LABEL)
    assert gzip.decompress(pack(stored)) == LABEL.values.T.tobytes()
    back = unpack(pack(stored), stored, "sinogram")
    assert np.array_equal(back.values, stored.values)
    assert np.array_equal(back.affine, stored.affine)


@pytest.mark.parametrize(
    ("packed", "cause"),
    [
        (b"junk", "not gzip"),
        (gzip.compress(bytes(59), mtime=0), "each of the case's 60 voxels"),
        (gzip.compress(bytes(10**6), mtime=0), "each of the case's 60 voxels"),
        (gzip.compress(bytes(60), mtime=0)[:-4], "each of the case's 60 voxels"),
        (gzip.compress(bytes([2] * 60), mtime=0), "value 2"),
    ],
    ids=["junk", "short", "long", "cut off", "unnamed value"],
)
def test_a_label_that_does_not_fit_is_refused(packed, cause):
    with pytest.raises(InputError, match=cause):
        unpack(packed, LABEL, "ct")
