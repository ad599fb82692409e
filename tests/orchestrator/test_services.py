"""S3, the dashboards and the trackers, each against the real program on loopback."""

import os
import re
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from browser import chromium
from offline import OfflineSweep
from pyarrow import fs
from selenium.webdriver.common.by import By
from support import clean_environment, program, run_sweep
from watched import BIN, Watched, becomes_true

pytestmark = pytest.mark.slow

KEYS = {"AWS_ACCESS_KEY_ID": "key-of-s3", "AWS_SECRET_ACCESS_KEY": "secret-of-s3"}
GRID = (
    "space: {lr: [0.5, 0.1, 0.6, 0.7], pooling: [cls, mean]}\nsearch: {method: grid, pruner: asha}"
)
PAGE_TEXT = "return document.body.innerText"
FETCHED = "return performance.getEntriesByType('resource').map(each => each.name).join()"


def by_lr(settings, epoch):
    return settings["lr"]


@pytest.fixture
def s3(tmp_path, monkeypatch):
    """SeaweedFS with a bucket; the environment of its clients, and a client."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    names = ["master.port", "volume.port", "filer.port", "s3.port"]
    names += [f"{name}.grpc" for name in names]
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in names]
        ports = {name: each.getsockname()[1] for name, each in zip(names, sockets, strict=True)}
    (tmp_path / "weed").mkdir()
    line = [program("weed"), "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    line += ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-s3.port.iceberg=0"]
    line += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with (tmp_path / "weed.log").open("w") as log:
        server = subprocess.Popen(
            line, cwd=tmp_path / "weed", env=os.environ | KEYS, stdout=log, stderr=log
        )
    store = fs.S3FileSystem(
        access_key=KEYS["AWS_ACCESS_KEY_ID"],
        secret_key=KEYS["AWS_SECRET_ACCESS_KEY"],
        endpoint_override=endpoint,
        region="us-east-1",
        allow_bucket_creation=True,
    )

    def is_up():
        with suppress(OSError):
            store.create_dir("bucket")
            store.open_output_stream("bucket/probe").close()
            return True

    try:
        assert becomes_true(is_up, 90), (tmp_path / "weed.log").read_text()
        yield clean_environment(**KEYS, AWS_ENDPOINT_URL=endpoint), store
    finally:
        server.kill()
        server.wait()


def test_a_run_on_s3_with_data_on_s3_continues_reports_and_predicts(s3, sweep_file, task_file):
    env, store = s3
    fs.copy_files(str(task_file.parent / "sample"), "bucket/sample", destination_filesystem=store)
    Path("remote.yaml").write_text(
        task_file.read_text().replace(": sample/", ": s3://bucket/sample/")
    )
    file, run = sweep_file("tasks: remote.yaml\nspace: {lr: [1e-2, 1e-3]}"), "s3://bucket/run"

    def mtsweep(*arguments, status=0, **changes):
        done = subprocess.run(
            [BIN / "mtsweep", *arguments], env=env | changes, capture_output=True, text=True
        )
        assert done.returncode == status and "Traceback" not in done.stderr, (
            done.stdout + done.stderr
        )
        return done.stdout + done.stderr

    options = ["--out", run, "--set", "search.pruner=none", "--set", "search.keep=1"]
    assert "2 trials: 2 complete" in mtsweep("sweep", file, *options)
    assert "Ray's dashboard" not in mtsweep("sweep", file, *options)
    OfflineSweep(file, f"tasks={task_file}", "search.pruner=none").train()
    untimed = [
        [line for line in mtsweep("results", each, "--json").split("\n") if "_second" not in line]
        for each in (run, "run")
    ]
    assert untimed[0] == untimed[1]
    store.delete_file("bucket/run/report.html")
    mtsweep("report", run)
    for model in (run, "run"):
        mtsweep(
            "predict",
            model,
            task_file.parent / "sample/sts-dev.tsv",
            "--task",
            "sts",
            "-o",
            f"{len(model)}.csv",
        )
    assert Path("3.csv").read_text() == Path("15.csv").read_text()

    files = [
        each.path
        for each in store.get_file_info(fs.FileSelector("bucket/run", recursive=True))
        if each.is_file
    ]
    assert {"bucket/run/report.html", "bucket/run/sweep.log"} <= set(files)
    assert sum("/trials/" in each and each.endswith(".safetensors") for each in files) == 1
    assert not any(b"-of-s3" in store.open_input_file(each).read() for each in files)
    assert "cannot be used" in mtsweep(
        "sweep", sweep_file(), "--out", run, status=2, AWS_SECRET_ACCESS_KEY="wrong"
    )


def test_both_dashboards_follow_a_run_in_a_browser(sweep_file):
    sweep = OfflineSweep(sweep_file(GRID)).mock(by_lr, trials=3)
    ports = ["--optuna-port", 0, "--tensorboard-port", 0]
    served = Watched("dashboard", "run", *ports, program=[BIN / "mtsweep"])
    try:
        served.wait_for(lambda: "Ctrl-C" in served.output)
        printed = re.findall(r"http://\S+", served.output)
        optuna, board = re.findall(r"http://127\.0\.0\.1:\d+/", served.output)
        sweep.mock(by_lr)
        with chromium() as browser:

            def shows(address, *texts):
                def is_shown():
                    browser.get("about:blank")  # or an address with a # would not load again
                    browser.get(address)
                    return becomes_true(
                        lambda: all(each in browser.execute_script(PAGE_TEXT) for each in texts), 15
                    )

                return becomes_true(is_shown, 90)

            def offers_to_write():
                controls = browser.find_elements(By.CSS_SELECTOR, "a, button")
                names = [each.accessible_name for each in controls if each.is_displayed()]
                text = " ".join([*names, browser.execute_script(PAGE_TEXT)])
                return re.search("(?i)note|create|rename|delete|fail trial", text)

            assert all(shows(address, "Open the whole address") for address in (optuna, board))
            assert shows(printed[0], "0. run") and not offers_to_write()
            assert shows(printed[1], "/para")
            assert shows(f"{optuna}dashboard/studies/0/trials", "Pruned", "Complete", "Trial 7")
            pencil = browser.find_element(By.CSS_SELECTOR, "[data-testid=EditIcon]")
            assert not pencil.is_displayed() and not offers_to_write()
            assert shows(f"{optuna}dashboard/studies/0", "Hyperparameter Importance")
            assert not offers_to_write()
            assert shows(f"{board}#timeseries", "/para", sweep.trained[-1])
            assert shows(f"{board}#hparams")  # its text is out of reach, in shadow roots
            assert becomes_true(lambda: "session_groups" in browser.execute_script(FETCHED), 60)
            log = [each["message"] for each in browser.get_log("browser")]
            assert not [each for each in log if "/data/" in each and " 403 " in each]
            browser.get(f"{board}data/plugins_listing")
            assert re.search(r'"hparams": \{[^{}]*"enabled": true', browser.page_source)
    finally:
        served.process.terminate()
        assert served.finish()[0] == 0


def test_trackers_get_each_trial_once(sweep_file, tmp_path, monkeypatch):
    variables = {
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    file = sweep_file("space: {lr: [1e-2, 1e-6]}\nsearch: {method: grid}\ntrack: [mlflow, wandb]")
    sweep = OfflineSweep(file).train()
    for _ in range(2):
        done = run_sweep(file, "--out", "run", cwd=tmp_path)
        assert done.returncode == 0 and "Not every trial" not in done.stdout, done.stdout
    from mlflow import MlflowClient

    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("run").experiment_id])
    assert {run.info.run_name: run.data.metrics["result/score"] for run in runs} == {
        trial.id: trial.best.score for trial in sweep.history.trials.values()
    }
    assert len(runs) == 2 and len(client.get_metric_history(runs[0].info.run_id, "dev/sts")) == 3
    assert {run.data.params["config"] for run in runs} == set(sweep.history.configs)
    offline = list(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert len(offline) == 2 and all(b"dev/sts" in each.read_bytes() for each in offline)
