"""A small S3 on loopback, with one bucket in memory, that fails when it is told to."""

import re
import socket
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

HANG_UP, CUT_SHORT = "hang up", "cut short"
PAGE = 3  # of a listing


class FlakyS3(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Request)
        self.objects, self.uploads, self.requests = {}, {}, []
        self.region = "us-east-1"
        self.fault = lambda request: None  # or a status, HANG_UP or CUT_SHORT
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "key",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def fail(self, fault, times, when=lambda request: True):
        faults = iter([fault] * times)
        self.fault = lambda request: next(faults, None) if when(request) else None


@contextmanager
def flaky_s3():
    with FlakyS3() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _tags(**values):
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        url = urlsplit(self.path)
        self.bucket, _, self.key = unquote(url.path)[1:].partition("/")
        self.query = dict(parse_qsl(url.query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.key))
        self.fault, region = self.server.fault(self), self.server.region
        if self.fault == HANG_UP:
            self.hang_up()
        elif isinstance(self.fault, int):
            self.refuse(self.fault, "OnPurpose")
        elif f"/{region}/s3/" not in self.headers.get("Authorization", f"/{region}/s3/"):
            self.refuse(301, "PermanentRedirect", {"x-amz-bucket-region": region})
        elif self.bucket != "bucket":
            self.refuse(404, "NoSuchBucket")
        elif {"uploads", "uploadId"} & self.query.keys():
            self.upload_in_parts()
        elif self.key:
            self.use_object()
        else:
            self.list_objects()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

    def use_object(self):
        objects = self.server.objects
        if self.command == "PUT":
            objects[self.key] = self.body
        elif self.command == "DELETE":
            objects.pop(self.key, None)
        elif (content := objects.get(self.key)) is None:
            return self.refuse(404, "NoSuchKey")
        elif span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(span[1]), min(int(span[2] or len(content)), len(content) - 1)
            headers = {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
            return self.answer(content[first : last + 1], 206, headers)
        else:
            return self.answer(content)
        return self.answer(b"")

    def upload_in_parts(self):
        uploads, name, result = self.server.uploads, self.query.get("uploadId"), ""
        if self.command == "GET":
            found = [_tags(Key=key, UploadId=name) for name, (key, _) in uploads.items()]
            result = "".join(f"<Upload>{each}</Upload>" for each in found)
        elif name is None:
            uploads[name := uuid.uuid4().hex] = (self.key, {})
            result = _tags(UploadId=name)
        elif name not in uploads:
            return self.refuse(404, "NoSuchUpload")
        elif self.command == "PUT":
            uploads[name][1][int(self.query["partNumber"])] = self.body
        elif self.command == "POST":
            parts = uploads.pop(name)[1]
            self.server.objects[self.key] = b"".join(parts[number] for number in sorted(parts))
        else:
            del uploads[name]
        return self.answer(f"<Result>{result}</Result>".encode())

    def list_objects(self):
        prefix, after = self.query.get("prefix", ""), self.query.get("continuation-token", "")
        entry = re.compile(re.escape(prefix) + ("[^/]*/?" if "delimiter" in self.query else ".*"))
        found = {match[0] for key in list(self.server.objects) if (match := entry.match(key))}
        found = sorted(key for key in found if key > after)
        result = "".join(
            f"<CommonPrefixes>{_tags(Prefix=key)}</CommonPrefixes>"
            if key.endswith("/") and key != prefix and "delimiter" in self.query
            else f"<Contents>{_tags(Key=key)}</Contents>"
            for key in found[:PAGE]
        )
        if len(found) > PAGE:
            result += _tags(IsTruncated="true", NextContinuationToken=found[PAGE - 1])
        self.answer(f"<Result>{result}</Result>".encode())

    def refuse(self, status, code, headers=()):
        self.answer(f"<Error>{_tags(Code=code, Message=code)}</Error>".encode(), status, headers)

    def answer(self, content, status=200, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "ETag": '"e"', **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if self.fault == CUT_SHORT else content)
        if self.fault == CUT_SHORT:
            self.hang_up()

    def hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, *arguments):
        pass
