"""A DICOMweb PACS as a source of cases and a destination for results. No request is ever passed through to it."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pydicom
import requests
from dicomweb_client import DICOMwebClient
from monailabel.config import settings
from pydicom.dataset import validate_file_meta
from pydicom.errors import InvalidDicomError

from petac.atomic import write_json
from petac.errors import InputError
from petac.imaging.dicom.series import MANUFACTURER
from petac.imaging.limits import check_voxels
from petac.server.case import Case, make_key
from petac.server.errors import SourceError
from petac.server.site import Site, read_json

PAGE_SIZE = 500
MAX_MATCHES = 20_000
TIMEOUTS_S = (5, 120)
"""To connect, and between two bytes of an answer."""
BATCH_SIZE = 32
SETTLING_S = 3600
"""A series that has gained no file for this long is taken to have arrived."""
FIELDS = (
    "PatientID",
    "PatientName",
    "StudyInstanceUID",
    "StudyDate",
    "SeriesDescription",
    "ImageType",
    "ManufacturerModelName",
    "NumberOfSeriesRelatedInstances",
)


class PacsSource:
    def __init__(self, url: str, site: Site) -> None:
        self._url = url
        self._site = site
        self._downloading = threading.Lock()
        self._file_counts: dict[str, int | None] = {}

    def cases(self) -> list[Case]:
        filters = {**settings.MONAI_LABEL_DICOMWEB_SEARCH_FILTER, "Modality": "CT"}
        with self._client() as client:
            query = partial(client.search_for_series, search_filters=filters, fields=FIELDS)
            listed = _search(query, "SeriesInstanceUID")
            found = dict(self._counted(client, series) for series in listed.values() if _is_case(series))
        self._file_counts.update({case.key: size for case, size in found.items()})
        return list(found)

    def fetch(self, case: Case) -> Path:
        target = self._site.cache(case) / "dicom"
        if not target.exists():
            with self._downloading:
                if not target.exists():
                    with self._site.making(target) as folder:
                        self._download(case, folder)
        return target

    def send(self, series: Iterable[pydicom.Dataset]) -> bool:
        """Store what the PACS lacks of one series, since some would keep a second copy. False if it lacks nothing."""
        instances, sent = iter(series), False
        first = next(instances)
        with self._client() as client:
            query = partial(client.search_for_instances, search_filters={"SeriesInstanceUID": first.SeriesInstanceUID})
            held = _search(query, "SOPInstanceUID")
            missing = (instance for instance in chain([first], instances) if instance.SOPInstanceUID not in held)
            while batch := list(islice(missing, BATCH_SIZE)):
                for instance in batch:
                    instance.preamble = bytes(128)  # without one it is sent, and kept, as a file that few can read
                    instance.file_meta.FileMetaInformationGroupLength = 0  # pydicom fills this in
                    validate_file_meta(instance.file_meta)
                if client.store_instances(batch).get("FailedSOPSequence"):
                    raise SourceError(f"the PACS refused to store part of a {first.Modality} series: see its log")
                sent = True
        return sent

    def _download(self, case: Case, folder: Path) -> None:
        expected, slices, received = self._file_counts.get(case.key), 0, 0
        with self._client() as client:
            as_stored = (("application/dicom", "*"),)
            for instance in client.iter_series(case.study_uid, case.series_uid, media_types=as_stored):
                is_listed_series = instance.get("SeriesInstanceUID") == case.series_uid
                if not is_listed_series or case.patient not in (instance.get("PatientID"), case.series_uid):
                    raise SourceError("the PACS sent an image of another series or patient than it listed")
                slices += int(instance.get("NumberOfFrames") or 1)
                check_voxels((instance.get("Columns", 1), instance.get("Rows", 1), slices))
                received += 1
                instance.save_as(folder / f"{received:05}.dcm")
        if received and (expected is None or self._counts_path(case).exists()):
            first = self._note_count(case, received)["first"]
            expected = expected or first
        if received != expected:
            raise SourceError(f"the PACS listed {expected} files and sent {received}: the series may still be arriving")

    def _counted(self, client: DICOMwebClient, series: pydicom.Dataset) -> tuple[Case, int | None]:
        """The case, and how many files it has. Where the PACS does not say, those that were opened are counted."""
        case, size = _case_of(series), _size_of(series)
        if size or not (counts := self._known_counts(case)):
            return case, size
        if not counts["settled"]:
            # A search may be refused or capped, and cannot tell files of one UID apart, so it only raises the count.
            found, query = 0, partial(client.search_for_instances, case.study_uid, case.series_uid)
            with suppress(requests.HTTPError):
                found = len(_search(query, "SOPInstanceUID"))
            counts = self._note_count(case, max(found, counts["latest"]))
        size = counts["latest"]
        return case if size == counts["first"] else replace(case, key=_key_of(case, size)), size

    def _known_counts(self, case: Case) -> dict[str, Any]:
        """A download that has no record gets one, before the cache loses it."""
        if counts := read_json(self._counts_path(case)):
            return counts
        downloaded = len(list(self._site.cache(case).glob("dicom/*")))
        return self._note_count(case, downloaded) if downloaded else {}

    def _note_count(self, case: Case, count: int) -> dict[str, Any]:
        before = read_json(self._counts_path(case))
        since_s = before["since_s"] if before.get("latest") == count else time.time()
        settled = since_s + SETTLING_S < time.time()
        counts = {"first": before.get("first", count), "latest": count, "since_s": since_s, "settled": settled}
        if counts != before:
            write_json(self._counts_path(case), counts)
        return counts

    def _counts_path(self, case: Case) -> Path:
        """Not in the cache: it says which image the series' first labels were drawn on."""
        return self._site.record(replace(case, key=_key_of(case, None))) / "files.json"

    @contextmanager
    def _client(self) -> Iterator[DICOMwebClient]:
        """A connection of this thread's own. Its failures become one line that holds no URL, and so no UID."""
        try:
            with _Session() as session:
                client = DICOMwebClient(
                    self._url,
                    session,
                    qido_url_prefix=settings.MONAI_LABEL_QIDO_PREFIX or None,
                    wado_url_prefix=settings.MONAI_LABEL_WADO_PREFIX or None,
                    stow_url_prefix=settings.MONAI_LABEL_STOW_PREFIX or None,
                    permissive_uid=True,
                )
                client.set_http_retry_params(retry=False)
                yield client
        except InputError:
            raise
        except (requests.RequestException, ValueError, KeyError, TypeError, InvalidDicomError) as error:
            raise SourceError(_describe(error)) from error


class _Session(requests.Session):
    def __init__(self) -> None:
        super().__init__()
        username = settings.MONAI_LABEL_DATASTORE_USERNAME or settings.MONAI_LABEL_DICOMWEB_USERNAME
        if username:
            self.auth = (username, settings.MONAI_LABEL_DATASTORE_PASSWORD or settings.MONAI_LABEL_DICOMWEB_PASSWORD)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        request.headers.pop("Host", None)  # dicomweb-client's lacks the port, which a proxy may route by
        return super().send(request, **{**options, "timeout": TIMEOUTS_S})


def _search(query: Callable[..., list[dict]], identifier: str) -> dict[str, pydicom.Dataset]:
    """Every match, by that UID. A short page is not the last one: a PACS may have a lower limit of its own."""
    found: dict[str, pydicom.Dataset] = {}
    offset = 0
    while len(found) <= MAX_MATCHES:
        page = [pydicom.Dataset.from_json(match) for match in query(limit=PAGE_SIZE, offset=offset)]
        known, offset = len(found), offset + len(page)
        found.update((match[identifier].value, match) for match in page)
        if len(found) == known:
            return found
    raise SourceError(f"the PACS lists over {MAX_MATCHES:,} CT series: set MONAI_LABEL_DICOMWEB_SEARCH_FILTER")


def _describe(error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        if status in (401, 403):
            return "the PACS refused the login: check MONAI_LABEL_DATASTORE_USERNAME and MONAI_LABEL_DATASTORE_PASSWORD"
        hint = ": check that --studies is its DICOMweb root" if status == 404 else ""
        return f"the PACS answered with status {status}{hint}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the PACS's certificate is not trusted: name its authority in REQUESTS_CA_BUNDLE"
    if isinstance(error, requests.Timeout):
        return "the PACS did not answer in time"
    if isinstance(error, requests.ConnectionError | requests.exceptions.ChunkedEncodingError):
        return "the PACS cannot be reached: check that it is running"
    return "the PACS's answer is not DICOMweb: check that --studies is its DICOMweb root"


def _is_case(series: pydicom.Dataset) -> bool:
    # Not every PACS returns the model's name for a series, so the description marks ours too.
    marks = (series.get("ManufacturerModelName"), (series.get("SeriesDescription") or "").partition(" ")[0])
    return MANUFACTURER not in marks and "LOCALIZER" not in (series.get("ImageType") or ())


def _size_of(series: pydicom.Dataset) -> int | None:
    size = series.get("NumberOfSeriesRelatedInstances")
    return int(size) if size else None


def _key_of(case: Case, size: int | None) -> str:
    return make_key(case.patient, case.study_uid, case.series_uid, size)


def _case_of(series: pydicom.Dataset) -> Case:
    series_uid = str(series.SeriesInstanceUID)
    case = Case(
        id=series_uid,
        key="",
        kind="ct",
        patient=str(series.get("PatientID") or series_uid),
        study_uid=str(series.StudyInstanceUID),
        series_uid=series_uid,
        is_dicom=True,
        description=series.get("SeriesDescription") or "",
        patient_name=str(series.get("PatientName") or ""),
        study_date=str(series.get("StudyDate") or ""),
    )
    return replace(case, key=_key_of(case, _size_of(series)))
