"""Small HTTP servers on loopback: a REST catalog with short-lived tokens, a Maven repository and a proxy."""

from __future__ import annotations

import base64
import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args: object) -> None:
        pass

    def reply(self, status: int, body: Any, **headers: str) -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(data)), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)


@contextmanager
def _serve(handler: type[_Handler]) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def rest_error(status: int, kind: str, message: str) -> tuple[int, Any]:
    return status, {"error": {"message": message, "type": kind, "code": status}}


@contextmanager
def rest_catalog(secret: str, answers: dict[str, tuple[int, Any]], grants: list[str] | None = None) -> Iterator[str]:
    """Issues 5-second tokens for `secret`, and refuses to exchange them. `grants` gets each grant asked for.

    A request about the namespace `frozen` gets no answer.
    """
    lapses: dict[str, float] = {}
    answers = {"/v1/config": (200, {"defaults": {}, "overrides": {}}), **answers}

    class Catalog(_Handler):
        def do_POST(self) -> None:
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            (grants if grants is not None else []).append(form["grant_type"][0])
            if form["grant_type"] != ["client_credentials"]:
                return self.reply(400, {"error": "unsupported_grant_type"})
            if form.get("client_secret") != [secret]:
                return self.reply(401, {"error": "invalid_client", "error_description": f"bad {form['client_secret']}"})
            lapses[token := uuid.uuid4().hex] = time.monotonic() + 5
            kind = "urn:ietf:params:oauth:token-type:access_token"
            return self.reply(
                200, {"access_token": token, "token_type": "bearer", "expires_in": 5, "issued_token_type": kind}
            )

        def do_GET(self) -> None:
            if "/namespaces/frozen" in self.path:
                self.rfile.read(1)  # until the client hangs up
                return None
            if lapses.get(self.headers.get("Authorization", "").removeprefix("Bearer "), 0) < time.monotonic():
                return self.reply(*rest_error(401, "NotAuthorizedException", "The token has lapsed"))
            return self.reply(*answers.get(urlsplit(self.path).path, rest_error(404, "NoSuchTableException", "None")))

    with _serve(Catalog) as url:
        yield url


@contextmanager
def maven_repository(folder: Path, login: str) -> Iterator[str]:
    class Repository(_Handler):
        def do_GET(self) -> None:
            file = folder / self.path.lstrip("/")
            if self.headers.get("Authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
                return self.reply(401, b"", WWW_Authenticate='Basic realm="Our Repository"')
            return self.reply(200, file.read_bytes()) if file.is_file() else self.reply(404, b"")

        do_HEAD = do_GET

    with _serve(Repository) as url:
        yield url


@contextmanager
def refusing_proxy(asked: set[str]) -> Iterator[str]:
    """Notes what each request is for, and forwards none."""

    class Proxy(_Handler):
        def do_CONNECT(self) -> None:
            asked.add(self.path)
            self.reply(403, b"")

        do_GET = do_HEAD = do_CONNECT

    with _serve(Proxy) as url:
        yield url
