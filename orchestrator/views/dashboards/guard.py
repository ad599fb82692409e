"""Lets only the user's browser reach a dashboard, and only to read.

Loopback alone is open to the machine's other users, and to any site that points its name at it.
"""

import json
import re
import secrets
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # a tunnel may change the port
_READ_ONLY = "this dashboard is a read-only view of the run"


class Guard:
    def __init__(self, app: WSGIApplication, token: str, queries: tuple[str, ...] = ()) -> None:
        """`queries` are the ends of the paths at which a POST only reads."""
        self._app, self._token, self._queries = app, token, queries

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return self._answer(Request(environ))(environ, start_response)

    def _answer(self, request: Request) -> Response:
        # A browser shares a host's cookies among its ports, and so among several runs' dashboards.
        cookie = f"mtsweep-{request.environ['SERVER_PORT']}"
        if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
            return Response("Reach this dashboard as 127.0.0.1 or localhost.\n", 403)
        is_entering = self._is_token(request.args.get("token", ""))
        if not is_entering and not self._is_token(request.cookies.get(cookie, "")):
            return Response("Open the whole address that `mtsweep dashboard` printed.\n", 403)
        is_query = request.method == "POST" and request.path.endswith(self._queries)
        if request.method not in ("GET", "HEAD") and not is_query:
            # In the form that optuna-dashboard shows to its user.
            return Response(json.dumps({"reason": _READ_ONLY}), 403, mimetype="application/json")
        response = Response.from_app(self._app, request.environ)
        response.headers["Referrer-Policy"] = "no-referrer"  # the address holds the token
        if is_entering:
            response.set_cookie(cookie, self._token, httponly=True, samesite="Lax")
        return response

    def _is_token(self, given: str) -> bool:
        return secrets.compare_digest(given.encode(), self._token.encode())
