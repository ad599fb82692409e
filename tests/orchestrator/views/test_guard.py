"""Who gets into a dashboard, and to do what."""

import pytest
from werkzeug import Response
from werkzeug.test import Client

from mtmodel.common.storage import Location
from orchestrator.run.folder import RunFolder
from orchestrator.views.dashboards.guard import Guard
from orchestrator.views.dashboards.study_app import StudyApp


@pytest.fixture
def client():
    return Client(Guard(Response("secret scores"), "token", ("/query",)))


@pytest.mark.parametrize("address", ["/", "/?token=", "/?token=toke", "/?token=t%C3%B6ken"])
def test_without_the_token_nothing_is_shown(client, address):
    for method in ("GET", "POST"):
        response = client.open(address, method=method)
        assert response.status_code == 403 and "secret" not in response.text
        assert "Set-Cookie" not in response.headers


def test_the_printed_address_leaves_a_cookie_that_scripts_cannot_read(client):
    assert "HttpOnly" in client.get("/?token=token").headers["Set-Cookie"]
    assert client.get("/other").text == "secret scores"
    client.set_cookie("mtsweep-80", "of an earlier launch")
    assert client.get("/other").status_code == 403
    assert client.get("/?token=token").status_code == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("127.0.0.1:8080", 200),
        ("localhost:9999", 200),
        ("[::1]:8080", 200),
        ("example.com:8080", 403),
        ("127.0.0.1.example.com", 403),
        ("localhost:80@example.com", 403),
    ],
)
def test_only_loopbacks_names_are_served(client, host, status):
    assert client.get("/?token=token", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_the_token_allows_only_reading(client, method):
    assert client.open("/?token=token", method=method).status_code == 403
    is_allowed = client.open("/query?token=token", method=method).status_code == 200
    assert is_allowed == (method == "POST")


def test_a_study_takes_no_note_and_cannot_be_deleted(tmp_path):
    study = StudyApp(RunFolder(Location.of(tmp_path / "run")))
    client = Client(Guard(study, "token"))
    before = client.get("/api/studies/0?token=token").json
    assert client.put("/api/studies/0/note", json={"body": "x", "version": 1}).status_code == 403
    assert client.delete("/api/studies/0").status_code == 403
    assert client.get("/api/studies/0").json == before and before["name"] == "run"
