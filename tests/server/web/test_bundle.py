import pytest

from petac.resources import resource


@pytest.mark.parametrize("path", ["/ohif/", "/ohif/index.html", "/ohif/review", "/ohif/app.bundle.css"])
def test_the_page_loads_nothing_from_the_internet(api, path):
    text = api.get(path).text
    assert "app.bundle" in text or "tailwind" in text
    assert not any(link in text for link in ('="https://', "url(https://", "init-service-worker"))


def test_the_extension_is_served_as_scripts(api):
    folder = resource("plugin/ohif")
    for path in folder.rglob("*.js"):
        answer = api.get(f"/ohif/petac/{path.relative_to(folder).as_posix()}")
        assert answer.content == path.read_bytes()
        assert answer.headers["content-type"].startswith("text/javascript")
    assert "petac/config.js" in api.get("/ohif/app-config.js").text


@pytest.mark.parametrize("path", ["petac/%2e%2e/petac/errors.py", "%2e%2e/favicon.ico", "petac/panel", "missing.js"])
def test_no_other_file_is_served(api, path):
    assert api.get(f"/ohif/{path}").status_code == 404
