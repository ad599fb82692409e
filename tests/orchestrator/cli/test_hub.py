"""The `hub` task set, against a stand-in for the hub on loopback."""

import hashlib
import io
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import clean_environment, run_sweep

SST = "/datasets/SetFit/sst5/resolve/e51bdcd8cd3a30da231967c1a249ba59361279a3"
GLUE = "/datasets/nyu-mll/glue/resolve/bcdcba79d07bc864c1c254ccfcedcce55bcc9a8c"


def json_lines(count):
    rows = [
        {"text": f"film {n} of {count}", "label": n % 5, "label_text": "x"} for n in range(count)
    ]
    return "\n".join(map(json.dumps, rows)).encode()


def parquet(stem, labels):
    texts = [f"text {n} of {len(labels)}" for n in range(len(labels))]
    sink = io.BytesIO()
    pq.write_table(pa.table({f"{stem}1": texts, f"{stem}2": texts, "label": labels}), sink)
    return sink.getvalue()


FILES = {
    f"{SST}/train.jsonl": json_lines(11),
    f"{SST}/dev.jsonl": json_lines(7),
    f"{GLUE}/qqp/train-00000-of-00001.parquet": parquet("question", [0, 1, 1, 0]),
    f"{GLUE}/qqp/validation-00000-of-00001.parquet": parquet("question", [1, 0]),
    f"{GLUE}/stsb/train-00000-of-00001.parquet": parquet("sentence", [0.0, 2.5, 5.0]),
    f"{GLUE}/stsb/validation-00000-of-00001.parquet": parquet("sentence", [1.0, 4.2]),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path, b"")
        self.send_response(200 if content else 404)
        if content:
            self.send_header("X-Repo-Commit", self.path.split("/")[5])
            self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        else:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(FILES.get(self.path, b""))


@pytest.fixture
def dry_run(sweep_file, tmp_path):
    def run(port, *arguments):
        env = clean_environment(
            HF_ENDPOINT=f"http://127.0.0.1:{port}", HF_HOME=str(tmp_path / "hf"), HF_HUB_OFFLINE="0"
        )
        for name in ("HF_TOKEN", "HF_HUB_CACHE"):
            env.pop(name, None)
        return run_sweep(sweep_file(), "--dry-run", *arguments, cwd=tmp_path, env=env)

    return run


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def no_hub():
    with socket.socket() as bound:  # ours, and not listening
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.mark.slow
def test_the_hub_set_downloads_once_and_then_needs_no_hub(dry_run, hub, no_hub):
    for port in (hub, no_hub):
        done = dry_run(port, "--tasks", "hub")
        assert (done.returncode, done.stderr) == (0, "")
        for sizes in ("sst: 11 train and 7", "para: 4 train and 2", "sts: 3 train and 2"):
            assert sizes in done.stdout


@pytest.mark.slow
def test_a_hub_out_of_reach_is_a_clear_error(dry_run, no_hub):
    done = dry_run(no_hub, "--tasks", "hub")
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert "SetFit/sst5" in line and "out of reach" in line and "--tasks sample" in line


@pytest.mark.slow
def test_a_misspelt_encoder_is_a_clear_error(dry_run, hub):
    done = dry_run(hub, "--set", "trial.encoder=no/such-model")
    assert done.returncode == 2
    assert "encoder 'no/such-model' was not found" in done.stderr
