"""The measures of a patient's size that an SUV may be normalised to (DICOM PS3.3, C.8.9.1.1)."""

from collections.abc import Callable

from petac.errors import InputError
from petac.imaging.dicom.frames import Frame

Formula = Callable[[float, float], float]  # of the weight in kg and the height in cm


def _female_lean_kg(kg: float, cm: float) -> float:
    return 1.07 * kg - 148 * (kg / cm) ** 2


def _bmi(kg: float, cm: float) -> float:
    return kg / (cm / 100) ** 2


_MALE_AND_FEMALE_KG: dict[str, tuple[Formula, Formula]] = {
    "LBM": (lambda kg, cm: 1.10 * kg - 120 * (kg / cm) ** 2, _female_lean_kg),
    "LBMJAMES128": (lambda kg, cm: 1.10 * kg - 128 * (kg / cm) ** 2, _female_lean_kg),
    "LBMJANMA": (
        lambda kg, cm: 9270 * kg / (6680 + 216 * _bmi(kg, cm)),
        lambda kg, cm: 9270 * kg / (8780 + 244 * _bmi(kg, cm)),
    ),
    "IBW": (lambda kg, cm: 48.0 + 1.06 * (cm - 152), lambda kg, cm: 45.5 + 0.91 * (cm - 152)),
}


def weight_kg(frame: Frame) -> float:
    weight = frame.positive("PatientWeight")
    return weight / 1000 if weight > 1000 else weight  # typed in grams


def to_body_weight(frame: Frame, suv_type: str) -> float:
    """The factor that turns an SUV of this type into one by body weight."""
    if suv_type == "BW":
        return 1.0
    kg, size = weight_kg(frame), frame.positive("PatientSize")
    cm = size if size > 3 else 100 * size  # typed in cm
    if suv_type == "BSA":
        return 1000 * kg / (71.84 * cm**0.725 * kg**0.425)  # grams over Du Bois's area in cm2
    if suv_type not in _MALE_AND_FEMALE_KG:
        raise InputError(f"SUV Type {suv_type} is not one that DICOM defines")
    male, female = (formula(kg, cm) for formula in _MALE_AND_FEMALE_KG[suv_type])
    mass_kg = {"M": male, "F": female, "O": (male + female) / 2}.get(frame.text("PatientSex"))
    if mass_kg is None:
        raise InputError(f"Patient's Sex is missing, and SUV Type {suv_type} depends on it")
    if mass_kg <= 0:
        raise InputError(f"Patient's Weight and Size ({kg:g} kg, {cm:g} cm) give no positive mass for {suv_type}")
    return kg / mass_kg
