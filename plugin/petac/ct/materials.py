"""Implant materials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from petac.errors import InputError


@dataclass(frozen=True)
class Material:
    mass_shares: dict[str, float]
    density_g_per_ml: float
    mu_per_cm: float
    """At 511 keV."""


METALS = {
    "titanium": Material({"Ti": 1.0}, 4.506, 0.365),
    "iron": Material({"Fe": 1.0}, 7.874, 0.656),
    "cocr": Material({"Co": 0.65, "Cr": 0.29, "Mo": 0.06}, 8.3, 0.685),
    "copper": Material({"Cu": 1.0}, 8.96, 0.741),
    "amalgam": Material({"Hg": 0.5, "Ag": 0.33, "Sn": 0.12, "Cu": 0.05}, 11.6, 1.40),
    "gold": Material({"Au": 1.0}, 19.3, 2.86),
}
_OTHER_NAMES = {"steel": "iron", "cobalt-chromium": "cocr"}

NamedMetals = Mapping[int | None, str]
"""Keys of `METALS` by the implant's number in the report, and under None for all the others."""


def metal_named(name: str) -> str:
    """The key in `METALS` for a name that a user typed."""
    key = _OTHER_NAMES.get(name.strip().lower(), name.strip().lower())
    if key not in METALS:
        raise InputError(f"unknown material {name!r}: choose from {', '.join([*METALS, *_OTHER_NAMES])}")
    return key


def metals_named(text: str | None) -> NamedMetals:
    """From `titanium`, or `1=titanium, 3=amalgam`, or `amalgam, 1=titanium`."""
    named: dict[int | None, str] = {}
    for part in text.split(",") if text else []:
        numbered = re.fullmatch(r"\s*([1-9][0-9]{0,5})\s*=(.*)", part)
        number = int(numbered[1]) if numbered else None
        if number in named:
            raise InputError(f"{text!r} gives an implant two materials: number them, as in 1=titanium,2=amalgam")
        named[number] = metal_named(numbered[2] if numbered else part)
    return named


def nearest_metal(mu_per_cm: float) -> str:
    return min(METALS, key=lambda name: abs(np.log(METALS[name].mu_per_cm / mu_per_cm)))
