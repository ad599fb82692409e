"""Addresses on the hub, against a stand-in on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

from mtmodel.common import hub
from mtmodel.common.errors import InputError

MAIN, CONVERTED = "a" * 40, "b" * 40
COMMITS = {"main": MAIN, "refs/convert/parquet": CONVERTED, MAIN: MAIN, CONVERTED: CONVERTED}
DATA = ["data/train-1.csv", "data/train-0.csv", "data/test.csv", "data/old/train-0.csv"]
FILES = {
    MAIN: [".gitattributes", "config.json", "small/config.json", "small/weights", "[x].csv", *DATA],
    CONVERTED: [".gitattributes", "default/train/0000.parquet"],
}
SET = "hf://datasets/owner/name"


def blob(name):
    return hashlib.sha1(name.encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """One repository, both a model and a data set. A file's content is its name."""

    def do_GET(self):
        route = re.search(r"/owner/name(?:/(\w+)/([^/]+)/?(.*))?", urlsplit(self.path).path)
        kind, revision, name = (unquote(each) for each in route.groups("")) if route else [""] * 3
        commit = COMMITS.get(revision or "main")
        if not route or not commit or (name and name not in FILES[commit]):
            self.answer(404, "", {"X-Error-Code": "EntryNotFound" if route else "RepoNotFound"})
        elif kind == "resolve":
            self.answer(200, name, {"X-Repo-Commit": commit, "ETag": f'"{blob(name)}"'})
        elif kind == "tree":
            files = [
                {"type": "file", "path": each, "size": len(each), "oid": blob(each)}
                for each in FILES[commit]
            ]
            self.answer(200, json.dumps(files), {})
        else:
            self.answer(200, json.dumps({"id": "owner/name", "sha": commit}), {})

    do_HEAD = do_GET

    def answer(self, status, text, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(text), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode() * (self.command == "GET"))


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield
        server.shutdown()


@pytest.mark.parametrize(
    "revision", ["refs/convert/parquet", "refs%2Fconvert%2Fparquet", CONVERTED]
)
def test_a_revision_may_hold_slashes(revision):
    (url,) = hub.list_data(f"{SET}@{revision}/default/train")
    assert hub.download_data(url).read_text() == "default/train/0000.parquet"


@pytest.mark.parametrize(
    ("path", "files"),
    [
        ("data/train-*.csv", ["data/train-0.csv", "data/train-1.csv"]),
        ("data/", ["data/test.csv", "data/train-0.csv", "data/train-1.csv"]),
        ("*/*-0.csv", ["data/train-0.csv"]),
        ("**/*-0.csv", ["data/old/train-0.csv", "data/train-0.csv"]),
        ("[x].csv", ["[x].csv"]),
        ("", ["[x].csv", "config.json"]),
    ],
)
def test_a_folder_or_a_glob_is_listed_and_then_needs_no_hub(path, files, monkeypatch):
    for is_offline in (False, True):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", is_offline)
        assert hub.list_data(f"{SET}/{path}") == [f"{SET}/{file}" for file in files]


@pytest.mark.parametrize(
    ("call", "address", "message"),
    [
        (hub.list_data, f"{SET}/data/dev-*", "matches no file"),
        (hub.list_data, f"{SET}/data/**.csv", "matches no file"),
        (hub.list_data, "hf://datasets/no/such/data", "was not found"),
        (hub.download_data, f"{SET}/dev.csv", "was not found"),
        (hub.download_data, SET, "name a file"),
        (hub.download_data, "hf://owner/name/train.csv", "write a hub file as"),
        (hub.download_data, "hf://datasets/name", "write a hub file as"),
    ],
)
def test_a_wrong_address_is_a_clear_error(call, address, message):
    with pytest.raises(InputError, match=message):
        call(address)


def test_a_model_may_lie_in_a_subfolder():
    folder = hub.model_folder("owner/name/small", ["config.json"])
    assert [file.read_text() for file in folder.parent.rglob("*.*")] == ["small/config.json"]
    assert (hub.download_model("owner/name/small/", ["weights"]) / "weights").is_file()
    assert (hub.model_folder("owner/name", ["config.json"]) / "config.json").is_file()


@pytest.mark.parametrize(
    ("name", "message"),
    [("owner/name/large", "has no folder large/"), ("/no/such/folder", "was not found")],
)
def test_a_folder_that_is_nowhere_is_a_clear_error(name, message):
    with pytest.raises(InputError, match=message):
        hub.model_folder(name, ["config.json"])
