"""Downloads from the Hugging Face Hub, with its failures put as bad input."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from mtmodel.common.errors import InputError

_DATA_FILE = re.compile(
    r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.+)"
)


def download_model(repo: str, patterns: list[str]) -> Path:
    with _explained(f"encoder '{repo}'", "set trial.encoder to a folder that holds the checkpoint"):
        return Path(huggingface_hub.snapshot_download(repo, allow_patterns=patterns))


def model_folder(name: str, patterns: list[str]) -> Path:
    """The folder of that name, or else one with those files of the hub's model."""
    return Path(name) if Path(name).is_dir() else download_model(name, patterns)


def download_data(url: str) -> Path:
    parts = _DATA_FILE.fullmatch(url)
    if parts is None:
        raise InputError(f"{url}: write a hub file as hf://datasets/OWNER/NAME[@REVISION]/FILE.")
    with _explained(url, "use local files, such as --tasks sample"):
        return Path(
            huggingface_hub.hf_hub_download(
                parts["repo"], parts["file"], repo_type="dataset", revision=parts["revision"]
            )
        )


@contextmanager
def _explained(what: str, alternative: str) -> Iterator[None]:
    try:
        yield
    except (
        errors.HFValidationError,
        errors.RepositoryNotFoundError,
        errors.RevisionNotFoundError,
        errors.RemoteEntryNotFoundError,
    ) as error:
        raise InputError(
            f"{what} was not found, here or on the hub. Check the spelling, set HF_TOKEN if it "
            f"is private, or {alternative}."
        ) from error
    except Exception as error:  # the client passes on whatever its HTTP library raises
        raise InputError(
            f"{what} is not in the local cache, and the hub at {constants.ENDPOINT} is out of "
            f"reach or refused it ({type(error).__name__}). Check the connection, HF_ENDPOINT "
            f"and HF_HUB_OFFLINE, or {alternative}."
        ) from error
