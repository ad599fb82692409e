"""Serves both dashboards on loopback until it is interrupted."""

import logging
import secrets
import socketserver
import tempfile
import threading
import time
from pathlib import Path
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import WSGIApplication

from tensorboard.program import TensorBoard, TensorBoardServerException, WerkzeugServer

from mtmodel.common.errors import InputError
from orchestrator.run.folder import RunFolder
from orchestrator.run.ledger import Ledger
from orchestrator.views.dashboards.curves import CurveWriter
from orchestrator.views.dashboards.guard import Guard
from orchestrator.views.dashboards.study_app import StudyApp

_HOST = "127.0.0.1"
_SECONDS_BETWEEN_LOOKS = 2.0
_TENSORBOARD_QUERIES = (  # it asks these by POST
    "/data/plugin/hparams/experiment",
    "/data/plugin/hparams/metric_evals",
    "/data/plugin/hparams/session_groups",
    "/data/plugin/scalars/scalars_multirun",
    "/data/plugin/timeseries/timeSeries",
)


class _Server(socketserver.ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *arguments: Any) -> None:
        pass


def serve(folder: RunFolder, optuna_port: int, tensorboard_port: int) -> None:
    folder.definition()  # refuses what is no run
    for chatty in ("tensorboard", "werkzeug"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    token = secrets.token_urlsafe(24)

    def guarded_board(app: WSGIApplication, flags: Any) -> WerkzeugServer:
        return WerkzeugServer(Guard(app, token, _TENSORBOARD_QUERIES), flags)

    with tempfile.TemporaryDirectory() as scratch:
        ledger = Ledger(folder.ledger)
        study, curves = StudyApp(folder), CurveWriter(Path(scratch))
        study.follow(ledger.history)
        curves.follow(ledger.history)
        board = TensorBoard(server_class=guarded_board)
        board.configure(logdir=scratch, host=_HOST, port=tensorboard_port, load_fast="false")
        try:
            server = make_server(_HOST, optuna_port, Guard(study, token), _Server, _QuietHandler)
            board_address = board.launch()
        except (OSError, TensorBoardServerException) as error:
            raise InputError(
                f"port {optuna_port} or {tensorboard_port} is taken. Choose others with "
                "--optuna-port and --tensorboard-port; 0 is any free one."
            ) from error
        threading.Thread(target=server.serve_forever, daemon=True).start()
        print(f"optuna-dashboard  http://{_HOST}:{server.server_port}/dashboard?token={token}")
        print(f"TensorBoard       {board_address}?token={token}")
        print("Both are read-only. Ctrl-C stops them.", flush=True)
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            with study.reading:
                if ledger.catch_up():
                    study.follow(ledger.history)
                    curves.follow(ledger.history)
