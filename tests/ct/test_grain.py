import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from petac.ct.grain import GrainFilter
from petac.ct.tasks import DliTask
from petac.learning.store import ModelStore


@settings(max_examples=10, deadline=None)
@given(st.integers(64, 130), st.integers(64, 130))
def test_full_gains_give_the_scan_back_at_any_size(width, height):
    grain = GrainFilter(8).requires_grad_(False)
    grain.gains[-1].bias[:2] = 1
    hu, ct, nmar = 100 * torch.randn(3, 2, 1, width, height, generator=torch.Generator().manual_seed(0))
    assert torch.allclose(grain(hu, 0 * hu, ct, nmar), ct, atol=0.01)


def test_the_packaged_filter_restores_noise_but_not_the_streaks_in_it():
    rng = np.random.default_rng(0)
    noise, streaks = 15 * rng.standard_normal((128, 128)), np.tile(25 * rng.standard_normal(128), (128, 1))
    images = 40 + 0.4 * noise, np.full_like(noise, 2.5), 40 + noise + 3 * streaks, 40 + noise + streaks
    with torch.no_grad():
        result = ModelStore().load(DliTask()).network.grain(*torch.tensor(np.stack(images)[:, None, None]).float())
    shares, *_ = np.linalg.lstsq(np.stack([noise.ravel(), streaks.ravel()], 1), result.numpy().ravel() - 40, rcond=None)
    assert 0.6 < shares[0] < 1.1  # from 0.4
    assert abs(shares[1]) < 0.1
