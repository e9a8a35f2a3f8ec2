from datetime import UTC, datetime

from cryptography import x509

from petac.server import tls
from petac.server.site import Site


def test_a_certificate_is_kept_until_it_is_about_to_end(tmp_path, monkeypatch):
    def certificate():
        return x509.load_pem_x509_certificate(tls.self_signed(Site(tmp_path, "studies"), ["pet"])[0].read_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(tls, "VALID_DAYS", 2)
        certificate()
    renewed = certificate()
    assert (renewed.not_valid_after_utc - datetime.now(UTC)).days > 800
    assert certificate() == renewed
