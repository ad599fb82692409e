"""An S3 bucket that waits out the store's bad minutes, and whose errors are a disk's.

It uses boto3, as pyarrow can neither abort an upload nor follow a bucket to its region.
"""

import errno
import functools
import io
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import boto3
import botocore
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError

from mtmodel.common.errors import InputError

PATIENCE_SECONDS = 180.0
PAUSE_SECONDS = 2.0
TRIES_OF_A_REQUEST = 3  # boto3's own, so that one bad part does not restart a large file
CONNECTIONS = 32

_TRANSFER = TransferConfig(
    multipart_threshold=16 * 2**20,
    multipart_chunksize=16 * 2**20,
    preferred_transfer_client="classic",  # the other one has errors of its own
)
_FAILURES = (
    exceptions.BotoCoreError,
    exceptions.ClientError,
    RetriesExceededError,
    S3DownloadFailedError,
)
_BROKEN_TRANSFERS = (
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    RetriesExceededError,
    S3DownloadFailedError,
)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("InternalError", "NoSuchUpload", "RequestTimeout", "SlowDown")
_ERROR_NUMBERS = {403: errno.EACCES, 404: errno.ENOENT}

_Result = TypeVar("_Result")


class Bucket:
    def __init__(self, name: str, is_known: bool) -> None:
        """Before the server's first answer, a failed connection likely means a wrong address."""
        self._name, self._is_known = name, is_known
        self._gave_up = -math.inf
        self._client = _connect()

    def is_file(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(key and self._request("head_object", key))
        return False

    def is_folder(self, key: str) -> bool:
        return next(self._names(key, MaxKeys=1), None) is not None

    def names_in(self, key: str) -> set[str]:
        return {name.rstrip("/") for name in self._names(key, Delimiter="/")} - {""}

    def delete(self, key: str) -> None:
        """A file, or a folder with all that is in it."""
        keys = [key] if self.is_file(key) else [_prefix(key) + name for name in self._names(key)]
        for each in keys:
            with suppress(FileNotFoundError):
                self._request("delete_object", each)

    def abort_uploads(self, key: str) -> None:
        """Abort unfinished uploads into this folder. Their parts are hidden, but still billed."""
        with suppress(FileNotFoundError, PermissionError):  # it needs an extra permission
            found = self._list("list_multipart_uploads", key, Delimiter="/")
            for each in found.get("Uploads", []):
                if each["Key"].rpartition("/")[0] == key:  # not every server heeds the delimiter
                    self._request("abort_multipart_upload", each["Key"], UploadId=each["UploadId"])

    def read(self, key: str) -> bytes:
        get = functools.partial(self._client.get_object, Bucket=self._name, Key=key)
        return self._patiently(key, lambda: bytes(get()["Body"].read()))

    def download(self, key: str, path: Path) -> None:
        def attempt() -> None:
            with path.open("wb") as file:
                self._client.download_fileobj(self._name, key, file, Config=_TRANSFER)

        self._patiently(key, attempt)

    def upload(self, key: str, source: Path | bytes, check: Callable[[], None] | None) -> None:
        def attempt() -> None:
            if check:
                check()
            file: BinaryIO = io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")
            with file:
                self._client.upload_fileobj(file, self._name, key, Config=_TRANSFER)

        self._patiently(key, attempt)

    def _names(self, key: str, **options: Any) -> Iterator[str]:
        """Page by page, as boto3's paginator cannot go on after an error."""
        with suppress(FileNotFoundError):
            while True:
                page = self._list("list_objects_v2", key, **options)
                keys = [each["Key"] for each in page.get("Contents", [])]
                keys += [each["Prefix"] for each in page.get("CommonPrefixes", [])]
                yield from (each.removeprefix(_prefix(key)) for each in keys)
                if not page.get("IsTruncated"):
                    return
                options["ContinuationToken"] = page["NextContinuationToken"]

    def _list(self, operation: str, key: str, **options: Any) -> Any:
        call = getattr(self._client, operation)
        return self._patiently(key, lambda: call(Bucket=self._name, Prefix=_prefix(key), **options))

    def _request(self, operation: str, key: str, **options: Any) -> Any:
        call = getattr(self._client, operation)
        return self._patiently(key, lambda: call(Bucket=self._name, Key=key, **options))

    def _patiently(self, key: str, attempt: Callable[[], _Result]) -> _Result:
        """Once one call has given up, the next ones do not wait, so that a sweep can wind up."""
        address, deadline = f"s3://{self._name}/{key}", math.inf
        try:
            while True:
                try:
                    result = attempt()
                except _FAILURES as error:
                    self._is_known |= isinstance(error, exceptions.ClientError)
                    now = time.monotonic()
                    if not self._may_pass(error) or now < self._gave_up + PATIENCE_SECONDS:
                        raise _as_os_error(error, address) from error
                    if now > deadline:
                        self._gave_up = now
                        raise _as_os_error(error, address) from error
                    if deadline == math.inf:
                        deadline = now + PATIENCE_SECONDS
                        logging.getLogger(__name__).warning(
                            "%s: %s. Trying again for %.0f s.", address, error, PATIENCE_SECONDS
                        )
                    time.sleep(PAUSE_SECONDS)
                else:
                    self._is_known = True
                    return result
        except KeyboardInterrupt:
            self._gave_up = time.monotonic()
            raise

    def _may_pass(self, error: Exception) -> bool:
        if isinstance(error, exceptions.ClientError):
            code = error.response.get("Error", {}).get("Code")
            return _status(error) in _PASSING_STATUSES or code in _PASSING_CODES
        if isinstance(error, exceptions.ConnectionError):
            return self._is_known
        return isinstance(error, _BROKEN_TRANSFERS)


def _prefix(key: str) -> str:
    return key and f"{key}/"


def _status(error: Exception) -> int:
    if isinstance(error, exceptions.ClientError):
        return int(error.response["ResponseMetadata"]["HTTPStatusCode"])
    return 0


def _as_os_error(error: Exception, address: str) -> OSError:
    return OSError(_ERROR_NUMBERS.get(_status(error), errno.EIO), str(error), address)


def _connect() -> Any:
    config = Config(
        retries={"mode": "standard", "total_max_attempts": TRIES_OF_A_REQUEST},
        connect_timeout=5,
        read_timeout=30,
        max_pool_connections=CONNECTIONS,
        request_checksum_calculation="when_required",  # many servers lack Amazon's newer ones
        response_checksum_validation="when_required",
    )
    try:
        session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        if session.get_credentials() is None:  # a public bucket needs none
            config.signature_version = botocore.UNSIGNED
        return session.client("s3", config=config)
    except (exceptions.BotoCoreError, ValueError) as error:
        raise InputError(
            f"S3 cannot be used: {error}. Check the AWS_* variables and ~/.aws; "
            "AWS_ENDPOINT_URL starts with https:// or http://."
        ) from error
