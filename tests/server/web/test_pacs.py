"""Against a small stand-in that misbehaves as some PACS do. test_orthanc.py has a real one."""

import io
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pydicom
import pytest
from monailabel.config import settings

from petac.server.errors import SourceError
from petac.server.site import Site
from petac.server.web import pacs
from tests.server.phantoms import ct, write_dicom
from tests.server.running import free_port


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        status, kind, body = self.server.answer(address.path, {k: v[0] for k, v in parse_qs(address.query).items()})
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def source(tmp_path):
    """Makes a source whose PACS answers with `answer(path, query)`."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def answering(answer):
            server.answer, url = answer, f"http://127.0.0.1:{server.server_port}"
            return pacs.PacsSource(url, Site(tmp_path / "site", url))

        yield answering
        server.shutdown()


@pytest.fixture
def instances(tmp_path):
    write_dicom(ct(), tmp_path / "ct")
    return [pydicom.dcmread(path) for path in sorted((tmp_path / "ct").iterdir())]


def match(number, **attributes):
    series = pydicom.Dataset()
    series.update({"StudyInstanceUID": "1.2", "SeriesInstanceUID": f"1.2.{number}", "PatientID": "p"} | attributes)
    return series.to_json_dict()


def as_json(content, status=200):
    return status, "application/dicom+json", json.dumps(content).encode()


def as_parts(instances):
    body = io.BytesIO()
    for instance in instances:
        body.write(b"--boundary\r\nContent-Type: application/dicom\r\n\r\n")
        instance.save_as(part := io.BytesIO())
        body.write(part.getvalue() + b"\r\n")
    return 200, 'multipart/related; type="application/dicom"; boundary=boundary', body.getvalue() + b"--boundary--"


@pytest.mark.parametrize("page", [lambda offset: slice(offset, offset + 2), lambda _: slice(None)], ids=["two", "all"])
def test_every_series_is_listed_once_whatever_the_pacs_makes_of_paging(source, page):
    matches = [match(number) for number in range(5)]
    found = source(lambda _, query: as_json(matches[page(int(query["offset"]))])).cases()
    assert [case.id for case in found] == [f"1.2.{number}" for number in range(5)]


def test_localizers_and_our_own_series_are_not_cases(source):
    matches = [
        match(1, SeriesDescription="petaca study"),
        match(2, SeriesDescription="petac corrected CT (nmar)"),
        match(3, ManufacturerModelName="petac"),
        match(4, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
    ]
    assert [case.id for case in source(lambda *_: as_json(matches)).cases()] == ["1.2.1"]


def test_the_search_filter_reaches_the_pacs(source, monkeypatch):
    monkeypatch.setattr(settings, "MONAI_LABEL_DICOMWEB_SEARCH_FILTER", {"PatientID": "a&b=c"})
    queries = []
    source(lambda _, query: queries.append(query) or as_json([])).cases()
    assert (queries[0]["PatientID"], queries[0]["Modality"]) == ("a&b=c", "CT")


def test_a_listing_past_the_limit_is_refused(source, monkeypatch):
    monkeypatch.setattr(pacs, "MAX_MATCHES", 3)
    with pytest.raises(SourceError, match="over 3 CT series"):
        source(lambda _, query: as_json([match(query["offset"])])).cases()


def test_a_series_that_grows_or_changes_patient_is_a_new_image(source):
    changes = [{}, {"NumberOfSeriesRelatedInstances": 7}, {"PatientID": "q"}]
    assert (
        len({source(lambda *_, change=change: as_json([match(1, **change)])).cases()[0].key for change in changes}) == 3
    )


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, "text/plain", b""), "refused the login"),
        ((404, "text/plain", b""), "status 404: check that --studies is its DICOMweb root"),
        ((503, "text/plain", b""), "status 503"),
        ((200, "text/html", b"<html>"), "not DICOMweb"),
        (as_json(["an id"]), "not DICOMweb"),
        (as_json({"Version": "1"}), "not DICOMweb"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(source, answer, cause):
    with pytest.raises(SourceError, match=cause):
        source(lambda *_: answer).cases()


def test_a_pacs_that_is_down_is_said_to_be(tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(SourceError, match=r"^the PACS cannot be reached: check that it is running$"):
        pacs.PacsSource(url, Site(tmp_path, url)).cases()


def test_a_pacs_that_hangs_is_given_up_on(source, monkeypatch):
    monkeypatch.setattr(pacs, "TIMEOUTS_S", (60, 0.01))
    released = threading.Event()
    with pytest.raises(SourceError, match="did not answer in time"):
        source(lambda *_: released.wait() and (204, "text/plain", b"")).cases()
    released.set()


@pytest.mark.parametrize(
    ("fault", "cause"), [("short", "listed 5 files and sent 4"), ("mixed", "another series or patient")]
)
def test_a_download_that_is_not_the_listed_series_is_not_kept(source, instances, fault, cause):
    identity = {keyword: instances[0].get(keyword) for keyword in ("SeriesInstanceUID", "PatientID")}
    listing, sent = as_json([match(1, **identity, NumberOfSeriesRelatedInstances=5)]), instances[:4]
    if fault == "mixed":
        sent.append(pydicom.dcmread(instances[4].filename))
        sent[-1].PatientID = "someone else"
    found = source(lambda path, _: listing if path == "/series" else as_parts(sent))
    [case] = found.cases()
    with pytest.raises(SourceError, match=cause):
        found.fetch(case)
    sent[:] = instances
    assert len(list(found.fetch(case).iterdir())) == 5


def holding(instances, searches=None):
    """A PACS with that one series, whose listing gives no count of its instances."""
    identity = {keyword: instances[0].get(keyword) for keyword in ("SeriesInstanceUID", "PatientID")}

    def answer(path, _):
        if path == "/series":
            return as_json([match(1, **identity)])
        if path.endswith("/instances"):
            searches.append(path)
            return as_json([match(1, SOPInstanceUID=instance.SOPInstanceUID) for instance in instances])
        return as_parts(instances)

    return answer


def test_two_processes_may_download_one_series_at_once(source, instances, monkeypatch):
    server, job = source(holding(instances)), source(holding(instances))
    [case], download = server.cases(), server._download
    monkeypatch.setattr(server, "_download", lambda *given: (job.fetch(case), download(*given)))
    assert len(list(server.fetch(case).iterdir())) == 5


def test_an_uncounted_series_that_was_opened_while_it_arrived_becomes_a_new_image(source, instances):
    arrived = instances[:3]
    found = source(holding(arrived, []))
    [partial] = found.cases()
    assert (len(list(found.fetch(partial).iterdir())), found.cases()) == (3, [partial])
    arrived += instances[3:]
    restarted = source(holding(arrived, []))
    [whole] = restarted.cases()
    assert (whole.id, whole.key != partial.key) == (partial.id, True)
    assert (len(list(restarted.fetch(whole).iterdir())), found.cases()) == (5, [whole])


def test_a_settled_series_is_not_counted_again_and_never_downloads_as_another_image(source, instances, monkeypatch):
    monkeypatch.setattr(pacs, "SETTLING_S", -1)
    arrived, searches = instances[:3], []
    found = source(holding(arrived, searches))
    [case] = found.cases()
    downloaded = found.fetch(case)
    found.cases()
    searches.clear()
    arrived += instances[3:]
    assert (found.cases(), searches) == ([case], [])
    shutil.rmtree(downloaded)
    with pytest.raises(SourceError, match="listed 3 files and sent 5"):
        found.fetch(case)
    [grown] = found.cases()
    assert (grown.key != case.key, len(list(found.fetch(grown).iterdir()))) == (True, 5)


@pytest.mark.parametrize("search", ["capped", "refused"])
def test_a_poor_instance_search_leaves_a_case_as_it_was(source, instances, search):
    capped = as_json([match(1, SOPInstanceUID=instance.SOPInstanceUID) for instance in instances[:3]])
    answer, whole = capped if search == "capped" else as_json([], 404), holding(instances, [])
    found = source(lambda path, query: answer if path.endswith("/instances") else whole(path, query))
    [case] = found.cases()
    shutil.rmtree(found.fetch(case))
    assert (found.cases(), len(list(found.fetch(case).iterdir()))) == ([case], 5)


def test_a_download_that_was_never_counted_keeps_its_labels_from_a_longer_series(source, instances, tmp_path):
    found = source(holding(instances[:3], []))
    [partial] = found.cases()
    found.fetch(partial)
    shutil.rmtree(tmp_path / "site/cases")
    [whole] = source(holding(instances, [])).cases()
    assert whole.key != partial.key


def test_a_store_that_partly_fails_is_reported(source, instances):
    failed = as_json({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [272]}}]}}, 202)
    with pytest.raises(SourceError, match="refused to store part of a CT series"):
        source(lambda path, _: failed if path == "/studies" else as_json([])).send(instances)
