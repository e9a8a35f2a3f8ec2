import numpy as np
import pytest
import xraydb
from hypothesis import given
from hypothesis import strategies as st

from petac.ct.attenuation import hu_to_mu
from petac.ct.materials import METALS, metal_named
from petac.errors import InputError


@pytest.mark.parametrize(
    ("kvp", "slope", "intercept"), [(80, 3.64e-5, 6.26e-2), (120, 5.10e-5, 4.71e-2), (140, 5.64e-5, 4.08e-2)]
)
def test_the_curve_is_carneys(kvp, slope, intercept):
    mu = hu_to_mu(np.array([-3024, -1000, 0, 1000]), kvp)
    assert mu == pytest.approx([0, 0, 0.096, slope * 2000 + intercept], abs=1e-4)


@given(st.floats(70, 150))
def test_mu_rises_with_hu_and_has_no_step(kvp):
    steps = np.diff(hu_to_mu(np.arange(-1000, 3072), kvp))
    assert steps.min() > 0
    assert steps.max() < 1e-4


@pytest.mark.parametrize("kvp", [0, 1200, float("nan")])
def test_an_impossible_voltage_is_refused(kvp):
    with pytest.raises(InputError, match="tube voltage"):
        hu_to_mu(np.zeros(1), kvp)


@pytest.mark.parametrize("name", METALS)
def test_each_metals_mu_agrees_with_the_tables(name):
    metal = METALS[name]
    per_gram = sum(share * xraydb.mu_elam(element, 511e3) for element, share in metal.mass_shares.items())
    assert metal.mu_per_cm == pytest.approx(per_gram * metal.density_g_per_ml, rel=0.04)


def test_materials_are_known_by_their_everyday_names():
    assert metal_named(" Steel") == "iron"
    with pytest.raises(InputError, match="choose from titanium"):
        metal_named("wood")
