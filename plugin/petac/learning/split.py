"""Which of a site's patients are held out of training, to judge a new model on."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from petac.atomic import write_json
from petac.errors import ModelError
from petac.learning.task import Split

_ONE_IN = 4


def patient_key(patient: str) -> str:
    return hashlib.sha256(patient.encode(errors="surrogatepass")).hexdigest()[:32]


def split_patients(record: Path, patients: Iterable[str], cases: Mapping[str, str]) -> dict[str, Split]:
    """Each patient's side: a model must never be judged on a patient that its ancestors learnt from.

    `cases` gives the patient of each case's key. A case that is filed under another patient takes its side along, and
    where sides meet, training wins. Nothing else changes a side.

    Newcomers are dealt so that the second patient and every fourth after it are held out. A plain hash would often
    leave a site of a few patients with none.
    """
    try:
        sides: dict[str, Split] = json.loads(record.read_bytes()) if record.exists() else {}
    except ValueError as error:
        raise ModelError("The site's record of held-out patients is damaged: restore its split.json.") from error
    links = {f"case {case}": patient_key(patient) for case, patient in cases.items()}
    for case, key in links.items():
        if case in sides and sides.get(key) != "train":
            sides[key] = sides[case]
    keys = {patient: patient_key(patient) for patient in patients}
    dealt = [sides[key] for key in keys.values() if key in sides]
    for key in sorted(set(keys.values()) - sides.keys()):
        due = "train" in dealt and dealt.count("test") * _ONE_IN < len(dealt)
        sides[key] = "test" if due else "train"
        dealt.append(sides[key])
    write_json(record, sides | {case: sides[key] for case, key in links.items() if key in sides})
    return {patient: sides[key] for patient, key in keys.items()}
