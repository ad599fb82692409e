"""Downloads from the Hugging Face Hub, with its failures put as bad input."""

import dataclasses
import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import huggingface_hub
from fsspec.utils import glob_translate
from huggingface_hub import constants, errors

from mtmodel.common.errors import InputError, excerpt

_LOCAL_DATA = "use local files, such as --tasks sample"


def download_model(name: str, patterns: list[str]) -> Path:
    """A folder with those files of OWNER/NAME, or of OWNER/NAME/SUBFOLDER."""
    parts = name.rstrip("/").split("/")
    repo, subfolder = "/".join(parts[:2]), "".join(f"{part}/" for part in parts[2:])
    wanted = [glob.escape(subfolder) + pattern for pattern in patterns]
    with _explained(f"encoder '{name}'", "set trial.encoder to a folder that holds the checkpoint"):
        folder = Path(huggingface_hub.snapshot_download(repo, allow_patterns=wanted), subfolder)
        if folder.is_dir() or not subfolder:
            return folder
        files = huggingface_hub.get_cached_repo_tree(repo)
    if not any(file.path.startswith(subfolder) for file in files):
        raise InputError(
            f"encoder '{name}' is no folder here, and the hub's {repo} has no folder "
            f"{subfolder}. Check the spelling."
        )
    return folder


def model_folder(name: str, patterns: list[str]) -> Path:
    """The folder of that name, or else one with those files of the hub's model."""
    return Path(name) if Path(name).is_dir() else download_model(name, patterns)


def download_data(url: str) -> Path:
    uri = _parse_data_url(url)
    if not uri.path_in_repo:
        raise InputError(f"{url}: name a file of it, as hf://datasets/OWNER/NAME[@REVISION]/FILE.")
    with _explained(url, _LOCAL_DATA):
        return Path(
            huggingface_hub.hf_hub_download(
                uri.id, uri.path_in_repo, repo_type="dataset", revision=uri.revision
            )
        )


def list_data(url: str) -> list[str]:
    """The sorted URLs of a file, of the files right in a folder, or of those that a glob matches.

    `*` stops at a slash and `**` does not. Hidden files are left out, and no match is an error.
    """
    uri = _parse_data_url(url)
    with _explained(url, _LOCAL_DATA):
        # This call caches the file list, so that a run can continue without the hub.
        huggingface_hub.snapshot_download(
            uri.id, repo_type="dataset", revision=uri.revision, allow_patterns=".gitattributes"
        )
        tree = huggingface_hub.get_cached_repo_tree(
            uri.id, repo_type="dataset", revision=uri.revision
        )
    files = sorted(PurePosixPath(file.path) for file in tree)
    files = [file for file in files if not file.name.startswith(".")]
    named = PurePosixPath(uri.path_in_repo)
    found = [file for file in files if named in (file, file.parent)]
    with suppress(ValueError):  # a ** that is not alone between slashes matches nothing
        pattern = re.compile(glob_translate(uri.path_in_repo))
        found = found or [file for file in files if pattern.fullmatch(str(file))]
    if not found:
        near = [file for file in files if file.is_relative_to(named)] or files
        raise InputError(
            f"{url} matches no file. Give a file, a folder or a glob; the data set has "
            f"{', '.join(excerpt(str(file), 100) for file in near[:3]) or 'no files'}"
            f"{', ...' if len(near) > 3 else '.'}"
        )
    return [dataclasses.replace(uri, path_in_repo=str(file)).to_uri() for file in found]


def _parse_data_url(url: str) -> "huggingface_hub.HfUri":
    with suppress(errors.HfUriError):
        if (uri := huggingface_hub.parse_hf_uri(url.rstrip("/"))).type == "dataset":
            return uri
    raise InputError(f"{url}: write a hub file as hf://datasets/OWNER/NAME[@REVISION]/FILE.")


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
