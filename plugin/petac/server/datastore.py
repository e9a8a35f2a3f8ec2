"""The site's cases: those of its studies folder or PACS, its uploads, and the volumes that viewers lend for a day."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from petac.atomic import write_json
from petac.errors import InputError
from petac.imaging.ct import CtScan, read_ct
from petac.imaging.files import read_volume, write_volume
from petac.imaging.volume import Volume
from petac.pet.read import read_sinogram
from petac.server.cache import Cache
from petac.server.case import Case, Kind, Source, check_id
from petac.server.errors import ConflictError, NotFoundError, SourceError
from petac.server.folder import FolderSource
from petac.server.labels import Labels
from petac.server.refreshed import Refreshed
from petac.server.site import DAY_S, Site, is_url, older_than, publish, read_json
from petac.server.uploads import Uploads, entry_of, stage

if TYPE_CHECKING:
    from petac.learning.task import SiteCase

CORRECTED = "@corrected"
"""After a case's id, this names the same case, to be shown as its corrected CT or mu-map."""
VIEWER_HOLD_S, JOB_HOLD_S, TRAINING_HOLD_S = 3600, 300, DAY_S
"""How long a case stays in the cache after each use. A batch goes through many, and must not hold them all."""


class Datastore:
    def __init__(self, site: Site, hold_s: float = VIEWER_HOLD_S) -> None:
        self.site = site
        self.cache = Cache(site, hold_s)
        self.source = _open_source(site)
        self.labels = Labels(site)
        self._uploads = Uploads(site.root / "uploads")
        self._sessions = Uploads(site.root / "sessions")
        self._listing: Refreshed[list[Case]] = Refreshed(self.source.cases, [])
        self._counts = Refreshed(self._count, {"total": 0, "completed": 0})

    def cases(self, *, fresh: bool = False) -> list[Case]:
        """Unless `fresh`, the list of a large folder or a slow PACS may be half a minute old."""
        listed = self._listing.get(force=fresh)
        if self._listing.error:
            raise self._listing.error
        return self._with_uploads(listed)

    def case(self, name: str) -> Case:
        """By id or by series UID. A case that is known stays so while the PACS is down, so its label can be saved."""
        check_id(name)
        if case := self._uploads.find(name) or self.session(name):
            return case
        case = _pick(name, self._with_uploads(self._listing.get(patience_s=1.0)))
        if case is None or (isinstance(self.source, FolderSource) and self.source.has_changed(case)):
            case = _pick(name, self._with_uploads(self._listing.get(force=True)))
        if case is None and name.endswith(CORRECTED):
            return self.case(name.removesuffix(CORRECTED))
        if case is None:
            raise self._listing.error or NotFoundError(f"there is no case {name!r}")
        return case

    def status(self, *, fresh: bool = False) -> dict[str, Any]:
        """How many cases there are, and how many have a label. Unless `fresh`, it answers at once."""
        counts = self._counts.get(3.0 if fresh else 0.05, force=fresh)
        error = self._listing.error
        return {**counts, "error": str(error)} if isinstance(error, SourceError) else counts

    def is_upload(self, case: Case) -> bool:
        return self._uploads.find(case.id) == case

    def session(self, session_id: str) -> Case | None:
        return self._sessions.find(session_id)

    def fetch(self, case: Case, hold_s: float | None = None) -> Path:
        source = self._sessions if self.session(case.id) else self._uploads if self.is_upload(case) else self.source
        self.cache.use(case, hold_s)
        path = source.fetch(case)
        self.cache.use(case, hold_s)  # a slow download may have outlasted the hold
        return path

    @contextmanager
    def reading(self, case: Case) -> Iterator[Path]:
        """As `fetch`. It fails if the files are replaced meanwhile, so that nothing is filed under the wrong image."""
        yield self.fetch(case)
        self.fetch(case)

    def scan(self, case: Case) -> CtScan:
        return read_ct(self.fetch(case))

    def image(self, case: Case) -> Volume:
        """What the viewers show. The case's labels and results all lie on its grid."""
        return read_volume(self.image_path(case))

    def image_path(self, case: Case) -> Path:
        return self._cached_image(case, self.reading(case))

    def add(self, case_id: str, source: Path, series: str | None = None) -> Case:
        """Copy a case in, once it has been read without fault. Adding the same one again changes nothing."""
        taken = ConflictError(f"there is already another image named {case_id!r}: give this one a new name")
        if _pick(check_id(case_id), self._listing.get(patience_s=5.0)) or case_id.endswith(CORRECTED):
            raise taken
        with self.site.staging() as staged:
            case = stage(case_id, source, staged, series)
            with suppress(FileExistsError):
                return self._admit(case, staged, self._uploads)
            if not self._uploads.holds_same(case_id, staged):
                raise taken
        return self.case(case_id)

    def lend(self, source: Path) -> Case:
        """A case that is not listed, and is deleted with its results after a day."""
        with self.site.staging() as staged:
            return self._admit(stage(secrets.token_hex(16), source, staged), staged, self._sessions)

    def end_old_sessions(self) -> None:
        expired = set(older_than(DAY_S, self._sessions.root))
        for case in self._sessions.cases():
            if self._sessions.folder(case.id) in expired:
                self.remove(case)

    def remove(self, case: Case) -> None:
        """Delete an upload and its results. Its labels stay in the site's records, where no other image meets them."""
        uploads = self._sessions if self.session(case.id) else self._uploads
        if uploads.find(case.id) != case:
            raise InputError("only an upload can be removed: petac never changes the studies folder or the PACS")
        with self.site.staging() as staged:
            uploads.folder(case.id).rename(staged / "removed")
        shutil.rmtree(self.site.cache(case), ignore_errors=True)

    def details(self, case: Case) -> dict[str, str]:
        """What people have said of the case: its `patient`, and the key of its `paired_ct`."""
        return read_json(self.site.record(case) / "details.json")

    def patient(self, case: Case) -> str:
        return self.details(case).get("patient", case.patient)

    def set_details(self, case: Case, patient: str | None = None, paired_ct: Case | None = None) -> None:
        check_pair(case.kind, paired_ct)
        given = {"patient": patient, "paired_ct": paired_ct and paired_ct.key}
        if changes := {name: value for name, value in given.items() if value}:
            with FileLock(self.site.root / "details.lock"):
                write_json(self.site.record(case) / "details.json", self.details(case) | changes)

    def site_cases(self, kind: Kind, most_unlabelled: int = 200) -> "list[SiteCase]":
        """What training learns from. A sinogram teaches nothing by itself, and the limit spares a whole PACS."""
        from petac.learning.task import SiteCase

        cases = {case.key: case for case in sorted(self.cases(), key=lambda case: case.key)}
        found, fetch = [], partial(self.fetch, hold_s=TRAINING_HOLD_S)
        for case in (case for case in cases.values() if case.kind == kind):
            label, details = self.labels.latest(case), self.details(case)
            paired = cases.get(details.get("paired_ct", ""))
            patient = details.get("patient") or self.patient(paired or case)
            if label or paired:
                try:
                    paired_path, label_file = fetch(paired) if paired else None, label.path if label else None
                    found.append(SiteCase(patient, fetch(case), None, paired_path, label_file, case.key))
                except (InputError, SourceError) as error:
                    found.append(SiteCase(patient, Path(), refusal=f"it could not be fetched: {error}"))
            elif kind == "ct" and (most_unlabelled := most_unlabelled - 1) >= 0:
                with suppress(InputError, SourceError):  # one bad series in an archive must not stop every training
                    found.append(SiteCase(patient, fetch(case), key=case.key))
        return found

    def _with_uploads(self, listed: list[Case]) -> list[Case]:
        uploads = self._uploads.cases()
        taken = {case.id for case in uploads}
        return [
            replace(case, id=f"{case.id}/{case.key[:8]}") if case.id in taken else case for case in listed
        ] + uploads

    def _count(self) -> dict[str, Any]:
        cases = self._with_uploads(self._listing.get(patience_s=2.0))
        return {"total": len(cases), "completed": sum(self.labels.latest(case) is not None for case in cases)}

    def _admit(self, case: Case, staged: Path, uploads: Uploads) -> Case:
        try:
            self._cached_image(case, nullcontext(entry_of(staged)))
            publish(staged, uploads.folder(case.id))
        except BaseException:
            shutil.rmtree(self.site.cache(case), ignore_errors=True)
            raise
        return case

    def _cached_image(self, case: Case, source: AbstractContextManager[Path]) -> Path:
        path = self.cache.use(case) / "image.nrrd"
        if not path.exists():
            with source as files:
                image = _read_image(case.kind, files)
            with self.site.staging() as staged:
                write_volume(image, staged / path.name)
                publish(staged / path.name, path)
        return path


def check_pair(kind: Kind | None, paired_ct: Case | None) -> None:
    if paired_ct and (kind, paired_ct.kind) != ("sinogram", "ct"):
        raise InputError("only a sinogram can be paired, and only with a CT")


def _read_image(kind: Kind, source: Path) -> Volume:
    if kind == "ct":
        return read_ct(source).hu
    from petac.mumap.predict import uncorrected_image

    return uncorrected_image(read_sinogram(source, rebinned=True))


def _pick(name: str, cases: list[Case]) -> Case | None:
    found = [case for case in cases if case.id == name] or [case for case in cases if case.series_uid == name]
    if len(found) > 1:
        raise ConflictError(f"{len(found)} different images go by {name!r}: ask for one by its own id")
    return found[0] if found else None


def _open_source(site: Site) -> Source:
    if not is_url(site.studies):
        return FolderSource(Path(site.studies), site)
    from petac.server.web.pacs import PacsSource

    return PacsSource(site.studies, site)


def open_datastore(site: Path) -> Datastore:
    """For a job: the datastore of a site folder that has been served, or imported into."""
    return Datastore(Site(site), JOB_HOLD_S)
