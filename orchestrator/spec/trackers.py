"""The trackers that `track` can name, and what each needs before a sweep starts."""

import importlib.util
import os


def _mlflow_problem() -> str | None:
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return None
    return "set MLFLOW_TRACKING_URI to your server, or to sqlite:///mlflow.db."


def _wandb_problem() -> str | None:
    from requests.utils import get_netrc_auth

    server = os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")
    is_offline = os.environ.get("WANDB_MODE") in ("offline", "dryrun")
    has_key = any(map(os.environ.get, ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE")))
    if is_offline or has_key or get_netrc_auth(server):
        return None
    return "run `wandb login`, or set WANDB_API_KEY, or WANDB_MODE=offline."


TRACKERS = {"mlflow": _mlflow_problem, "wandb": _wandb_problem}


def setup_problem(name: str) -> str | None:
    if importlib.util.find_spec(name) is None:
        return f"{name} is not installed. Install mtsweep's trackers extra."
    return TRACKERS[name]()
