"""Small asymmetric cases, and labels for them."""

import json

import numpy as np
from fastapi.testclient import TestClient
from pydicom.dataset import FileDataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.ndimage import binary_dilation

from petac.imaging.files import read_volume, write_volume
from petac.imaging.volume import Volume
from petac.server.api import create_api

METAL_HU = 12000
SHAPE = (64, 56, 5)
AFFINE = np.array([[3.0, 0, 0, -90], [0, 3.0, 0, -80], [0, 0, 4.0, 10], [0, 0, 0, 1]])


def metal_mask(number=0):
    """An implant on the patient's left, on two slices, in a place that differs with the number."""
    mask = np.zeros(SHAPE, np.uint8)
    mask[38:41, 16 + 3 * (number % 8) : 18 + 3 * (number % 8), 1:3] = 1
    return Volume(mask, AFFINE)


def ct(number=0):
    x, y, _ = np.indices(SHAPE)
    hu = np.where(((x - 31) / 27) ** 2 + ((y - 27) / 23) ** 2 < 1, 30 + number, -1000).astype(np.int16)
    hu[18:24, 24:30] = 700
    hu[metal_mask(number).values == 1] = METAL_HU
    return Volume(hu, AFFINE)


def is_implant(values, number=0):
    """Whether a model's mask is that implant. Any weights find its middle; they may differ on its edge."""
    found, implant = values == 1, metal_mask(number).values == 1
    return found[implant].mean() >= 0.5 and not (found & ~binary_dilation(implant, np.ones((3, 3, 1)))).any()


def saved(volume, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_volume(volume, path)
    return path


def write_dicom(volume, folder, seed="a", shear_mm=0.0, **attributes):
    """A CT series, whose UIDs follow from the seed. Returns the series UID."""
    folder.mkdir(parents=True, exist_ok=True)
    study, series, frame = (generate_uid(entropy_srcs=[seed, level]) for level in ("study", "series", "frame"))
    for k in range(volume.values.shape[2]):
        meta = FileMetaDataset()
        meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset = FileDataset("", {}, file_meta=meta, preamble=bytes(128), is_implicit_VR=False, is_little_endian=True)
        directions = volume.affine[:3, :2] / volume.spacing_mm[:2]
        fields = {
            "SOPClassUID": CTImageStorage,
            "SOPInstanceUID": generate_uid(entropy_srcs=[seed, str(k)]),
            "StudyInstanceUID": study,
            "SeriesInstanceUID": series,
            "FrameOfReferenceUID": frame,
            "Modality": "CT",
            "PatientID": f"patient-{seed}",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ImagePositionPatient": list(volume.position_mm(np.array([0, 0, k])) + np.array([0, shear_mm * k, 0])),
            "ImageOrientationPatient": list(directions.T.ravel()),
            "PixelSpacing": list(volume.spacing_mm[1::-1]),
            "Columns": volume.values.shape[0],
            "Rows": volume.values.shape[1],
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 1,
            "RescaleSlope": 1,
            "RescaleIntercept": 0,
            "PixelData": volume.values[:, :, k].T.astype("<i2").tobytes(),
        }
        dataset.update(fields | attributes)
        dataset.save_as(folder / f"{seed}{k}.dcm", write_like_original=False)
    return series


class Api(TestClient):
    """The interface in this process, as seen from an address. No socket is opened."""

    def __init__(self, service, scratch, address="127.0.0.1", url="http://localhost", api=None):
        super().__init__(api or create_api(service), base_url=url, client=(address, 1), follow_redirects=False)
        self.scratch = scratch

    def form(self, volume, name="label.nii.gz"):
        return name, saved(volume, self.scratch / name).read_bytes()

    def upload(self, case_id, volume, name="ct.nii.gz", **params):
        files, data = {"file": self.form(volume, name)}, {"params": json.dumps(params)}
        return self.put("/datastore/", params={"image": case_id}, files=files, data=data)

    def submit(self, case_id, label, names=(), tag="final", name="label.nii.gz"):
        files = {"label": (name, label) if isinstance(label, bytes) else self.form(label, name)}
        data = {"params": json.dumps({"label_info": [{"name": name, "idx": 9} for name in names]})}
        return self.put("/datastore/label", params={"image": case_id, "tag": tag}, files=files, data=data)

    def infer(self, model, case_id, label=None, output="image", **params):
        files = {"label": self.form(label)} if label else None
        query = {"image": case_id, "output": output}
        return self.post(f"/infer/{model}", params=query, files=files, data={"params": json.dumps(params)})

    def stored(self, case_id, **query):
        return self.get("/datastore/label", params={"label": case_id, "tag": "final", **query})

    def volume(self, response):
        assert response.status_code == 200, response.text
        path = self.scratch / response.headers["content-disposition"].split('"')[1]
        path.write_bytes(response.content)
        return read_volume(path)

    def ids(self):
        return sorted(self.get("/datastore/?output=all").json()["objects"])


def refusal(response):
    return response.status_code, response.json()["detail"]
