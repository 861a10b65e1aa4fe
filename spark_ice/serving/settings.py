"""The server's settings, and the file that has them."""

from __future__ import annotations

import datetime as dt
import ipaddress
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, ByteSize, Field, ValidationError, field_validator, model_validator

from spark_ice.common.durations import parse_duration
from spark_ice.common.options import public
from spark_ice.config import config_error, expand_variables, read_toml
from spark_ice.config.model import LocalPath, Settings
from spark_ice.serving.passwords import HASH

_Span = Annotated[dt.timedelta, BeforeValidator(parse_duration), Field(gt=dt.timedelta())]
_Port = Annotated[int, Field(ge=0, le=65535)]


@public
class User(Settings):
    """`namespaces` are all that the user may see, with those under them; by default every one."""

    password_hash: str
    namespaces: tuple[str, ...] | None = Field(default=None, min_length=1)
    write: bool = False

    @field_validator("password_hash")
    @classmethod
    def _is_hashed(cls, text: str) -> str:
        if not HASH.fullmatch(text):
            raise ValueError("this is no hash. `spark-ice serve --hash-password` makes one")
        return text


@public
class Tls(Settings):
    """Files in PEM format."""

    certificate: LocalPath
    key: LocalPath


@public
class Limits(Settings):
    """Beyond these the server refuses. docs/serving.md describes each."""

    connections: int = Field(default=100, gt=0)
    running: int = Field(default=8, gt=0)
    open_statements: int = Field(default=50, gt=0)
    message_size: ByteSize = Field(default=ByteSize(2**20), ge=1024)
    rows: int = Field(default=10_000_000, gt=0)
    time: _Span = dt.timedelta(minutes=10)
    idle: _Span = dt.timedelta(hours=1)
    silence: _Span = dt.timedelta(minutes=1)
    drain: _Span = dt.timedelta(seconds=30)
    cache_size: ByteSize = ByteSize(128 * 2**20)


@public
class ServerSettings(Settings):
    """With no `users`, any name is let in, and `write` says whether all may write. A port of 0 is any free one."""

    version: Literal[1] = 1
    address: str = "127.0.0.1"
    port: _Port = 10000
    http_port: _Port | None = None
    users: dict[str, User] = Field(default_factory=dict)
    write: bool = False
    tls: Tls | None = None
    allow_unencrypted: bool = False
    limits: Limits = Field(default_factory=Limits)
    query_log: bool = True

    @model_validator(mode="after")
    def _is_guarded(self) -> ServerSettings:
        if self.users and self.write:
            raise ValueError("with users, set write = true for each one that may")
        if not (self.is_loopback or self.users):
            raise ValueError(f"other machines can reach {self.address}, so the server needs users with passwords")
        if not (self.is_loopback or self.tls or self.allow_unencrypted):
            raise ValueError("passwords would cross the network in the clear. Give [tls], or allow_unencrypted = true")
        return self

    @property
    def is_loopback(self) -> bool:
        """Whether only this machine can reach the address."""
        try:
            return ipaddress.ip_address(self.address).is_loopback
        except ValueError:
            return self.address == "localhost"


@public
def load_settings(path: str | os.PathLike[str] | None, keys: Mapping[str, object] | None = None) -> ServerSettings:
    """Read and check a file of settings, with `keys` over its own. It commits nothing."""
    content = expand_variables(read_toml(path), path) if path else {}
    try:
        folder = Path(path or ".").absolute().parent
        return ServerSettings.model_validate({**content, **(keys or {})}, context={"folder": folder})
    except ValidationError as error:
        raise config_error(error, path or "The server", ServerSettings) from None
