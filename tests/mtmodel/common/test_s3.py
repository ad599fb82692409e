"""Run folders on an S3 that fails on purpose."""

import os
import pickle
import socket
import time

import pytest
from flaky_s3 import CUT_SHORT, HANG_UP, flaky_s3
from offline import OfflineSweep

from mtmodel.common import s3, storage
from mtmodel.common.errors import InputError
from mtmodel.common.storage import Location
from orchestrator.cli import main
from orchestrator.run import lease
from orchestrator.run.ledger import Ledger
from orchestrator.run.records import Broke

LARGE = os.urandom(2**20) * 20  # two parts
FOR_EVER = 10**6


@pytest.fixture
def server(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    monkeypatch.setattr(storage, "_buckets", {})
    monkeypatch.setattr(s3, "PATIENCE_SECONDS", 20)
    monkeypatch.setattr(s3, "PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(s3, "TRIES_OF_A_REQUEST", 1)
    with flaky_s3() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def run(server):
    return Location.of("s3://bucket/run")


def is_second_part(request):
    return request.query.get("partNumber") == "2"


def downloaded(file):
    with file.reading() as path:
        return path.read_bytes()


def test_it_behaves_as_a_disk_does(server, run, tmp_path):
    names = ["a", "a b+c", "ab/1", "ab/2", "b/c/d", "e", "f", ".hidden"]
    for root in (run, Location.of(tmp_path / "run")):
        assert not root.exists() and root.children() == []
        for name in names:
            (root / name).write_bytes(name.encode())
        server.objects["run/"] = b""  # a folder's marker, as other clients write them
        assert [each.name for each in root.children()] == ["a", "a b+c", "ab", "b", "e", "f"]
        assert (root / "b/c").exists() and (root / "a").exists() and not (root / "b/d").exists()
        assert list(root.read_many([root / "e", root / "a b+c"])) == [b"e", b"a b+c"]
        for name in ("a", "b", "absent"):
            (root / name).delete()
        assert [each.name for each in root.children()] == ["a b+c", "ab", "e", "f"]
        for read in (type(root).read_bytes, downloaded):
            with pytest.raises(FileNotFoundError, match="run/a"):
                read(root / "a")
        root.delete()
        assert not root.exists()


def test_reads_are_large(server, run):
    server.objects["run/file"] = LARGE
    assert downloaded(run / "file") == LARGE
    assert server.requests.count(("GET", "run/file")) == 2


@pytest.mark.parametrize("fault", [503, 403, HANG_UP])
def test_an_upload_that_fails_halfway_leaves_the_old_file(server, run, fault, monkeypatch):
    monkeypatch.setattr(s3, "PATIENCE_SECONDS", 0)
    server.objects["run/file"] = b"old"
    server.fail(fault, FOR_EVER, when=is_second_part)
    with pytest.raises(OSError, match="s3://bucket/run/file"), (run / "file").writing() as path:
        path.write_bytes(LARGE)
    assert (server.objects, server.uploads) == ({"run/file": b"old"}, {})


def test_an_exception_publishes_the_log_and_nothing_else(server, run):
    server.objects["run/log"] = b"before, "
    with pytest.raises(KeyError), (run / "log").appending() as log, (run / "a").writing() as path:
        path.write_bytes(b"half")
        log.write_bytes(log.read_bytes() + b"and why")
        raise KeyError
    assert server.objects == {"run/log": b"before, and why"}


def test_a_killed_writers_parts_are_discarded_in_that_folder_alone(server, run):
    server.uploads |= {"1": ("run/a", {}), "2": ("run/other/a", {}), "3": ("run-2/a", {})}
    run.discard_partial_files()
    assert server.uploads.keys() == {"2", "3"}


@pytest.mark.parametrize("fault", [500, 503, 429, HANG_UP])
def test_every_call_waits_out_errors(server, run, fault):
    file = run / "file"
    for call, result in [
        (lambda: file.write_bytes(b"content"), None),
        (file.exists, True),
        (run.children, [file]),
        (file.read_bytes, b"content"),
        (lambda: downloaded(file), b"content"),
        (run.discard_partial_files, None),
        (run.delete, None),
        (file.exists, False),
    ]:
        server.fail(fault, 8)
        assert call() == result


def test_a_transfer_that_breaks_is_done_again(server, run):
    server.fail(503, 2, when=is_second_part)
    (run / "file").write_bytes(LARGE)
    for read in (type(run).read_bytes, downloaded):
        server.fail(CUT_SHORT, 12, when=lambda request: request.command == "GET")
        assert read(run / "file") == LARGE
    assert not server.uploads


def test_a_refusal_is_not_tried_again(server, run):
    server.fail(403, FOR_EVER)
    with pytest.raises(PermissionError, match="s3://bucket/run/file"):
        (run / "file").write_bytes(b"")
    assert len(server.requests) == 1


def test_patience_ends_and_is_not_spent_twice(server, run, monkeypatch):
    monkeypatch.setattr(s3, "PATIENCE_SECONDS", 0.5)
    server.fail(503, FOR_EVER)
    for is_patient in (True, False):
        server.requests.clear()
        with pytest.raises(OSError, match="503"):
            run.exists()
        assert (len(server.requests) > 1) == is_patient


def test_a_wrong_endpoint_fails_at_once_but_a_new_worker_waits(server, monkeypatch):
    monkeypatch.setattr(s3, "PATIENCE_SECONDS", 0.2)
    pauses = []
    monkeypatch.setattr(s3.time, "sleep", pauses.append)
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{bound.getsockname()[1]}")
        typed = Location.of("s3://bucket/run")
        for location, waits in [(typed, False), (pickle.loads(pickle.dumps(typed)), True)]:
            with pytest.raises(OSError, match="Could not connect"):
                location.exists()
            assert (s3.PAUSE_SECONDS in pauses) == waits
            storage._buckets.clear()  # as in another process


def test_a_bucket_in_another_region_is_followed(server, run):
    server.region = "eu-north-1"
    assert not run.exists()
    (run / "file").write_bytes(LARGE)
    assert downloaded(run / "file") == LARGE


def test_a_public_bucket_needs_no_keys(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    server.objects["data.csv"] = b"rows"
    assert Location.of("s3://bucket/data.csv").read_bytes() == b"rows"


def test_an_endpoint_that_is_no_url_is_a_clear_error(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9")
    with pytest.raises(InputError, match="AWS_ENDPOINT_URL starts with"):
        Location.of("s3://bucket/run")


def test_a_sweep_goes_through_errors_with_its_lease(server, run, sweep_file, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02)
    server.fault = lambda request: 503 if len(server.requests) % 10 < 4 else None
    sweep = OfflineSweep(sweep_file("space: {lr: [0.1, 0.2]}"), out=str(run))
    sweep.mock(lambda settings, epoch: settings["lr"])
    assert [trial.status for trial in sweep.folder.history().trials.values()] == ["complete"] * 2
    assert (run / "leases").children() == []


def test_a_run_on_s3_is_refitted_into_a_folder_there(server, run, sweep_file):
    OfflineSweep(sweep_file("trial: {epochs: 1, train_tasks: [sst]}"), out=str(run)).train()
    model = run.parent / "model"
    for out in (model, "local"):
        assert main(["refit", str(run), "-o", str(out)]) == 0
    on_disk = {file.name: file.read_bytes() for file in Location.of("local").children()}
    assert {file.name: file.read_bytes() for file in model.children()} == on_disk
    assert on_disk["model.safetensors"] != (run / "best/model.safetensors").read_bytes()


@pytest.mark.parametrize("folder", ["leases", "ledger"])
def test_a_write_that_waited_does_not_undo_a_takeover(server, run, monkeypatch, folder):
    def take_over(request):
        if request.command == "PUT" and f"/{folder}/" in request.key:
            server.fault = lambda request: None
            server.objects.clear()
            return 503
        return None

    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.02 if folder == "leases" else 60)
    with lease.Lease(run / "leases") as held:
        ledger = Ledger(run / "ledger", before_write=held.check)
        server.fault = take_over
        time.sleep(0.3)
        with pytest.raises(lease.LeaseLost):
            ledger.append(Broke("trial", "failed", "cause"))
        assert server.objects == {}
