"""The base of the typed settings, and the kinds of value that they share."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo

from spark_ice.common.options import require_options
from spark_ice.config.secrets import hide, remember_secrets
from spark_ice.config.validation import config_error, keys_of
from spark_ice.errors import WrongCall

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _Meta
else:

    class _Meta(type(BaseModel)):
        # Not __init__, which pydantic would also call for nested tables, losing their place in the file.
        def __call__(cls, *args, **values):
            if args:
                raise WrongCall(f"{cls.__name__} takes keywords only: {', '.join(keys_of(cls))}.")
            try:
                return super().__call__(**values)
            except ValidationError as error:
                found = error
            # Pydantic says which keywords are unknown, since a model may take some that are no fields.
            unknown = [e["loc"][0] for e in found.errors() if e["type"] == "extra_forbidden" and len(e["loc"]) == 1]
            require_options(cls.__name__, unknown, keys_of(cls))
            raise config_error(found, cls.__name__, cls)


class Settings(BaseModel, metaclass=_Meta):
    """Frozen, strict about unknown keys, and silent about secrets. Making one commits nothing.

    A wrong value raises `ConfigError`, and a misspelled keyword `UnknownOption`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, defer_build=True)

    def model_post_init(self, context: object, /) -> None:
        """Has the secrets among these settings masked from now on."""
        for name, value in self.__dict__.items():
            remember_secrets(value if isinstance(value, dict) else {name: value})

    def __repr_args__(self) -> Iterator[tuple[str, object]]:
        for name, value in self.__dict__.items():
            if isinstance(value, str):
                yield name, hide({name: value})[name]
            elif isinstance(value, dict) and value:
                yield name, value | hide({key: item for key, item in value.items() if isinstance(item, str)})
            elif value != type(self).model_fields[name].get_default(call_default_factory=True):
                yield name, value


def flatten(value: Any, prefix: str = "") -> Any:
    """Raw settings as text. TOML reads an unquoted `a.b = 1` as nested tables, so those are joined again."""
    if not isinstance(value, Mapping):
        return value
    flat: dict[str, Any] = {}
    for key, item in value.items():
        if isinstance(item, Mapping):
            flat |= flatten(item, f"{prefix}{key}.")
        elif isinstance(item, bool):
            flat[f"{prefix}{key}"] = str(item).lower()
        else:
            flat[f"{prefix}{key}"] = str(item) if isinstance(item, int | float | Path) else item
    return flat


def present(settings: Mapping[str, Any]) -> dict[str, str]:
    """The settings that have a value, as text."""
    return dict(flatten({key: value for key, value in settings.items() if value is not None}))


def scheme(location: str | None) -> str:
    """A location's URI scheme in lower case; empty for a plain path."""
    found = re.match(r"([A-Za-z][A-Za-z0-9+.-]+):", location or "")
    return found[1].lower() if found else ""


def absolute(path: str | os.PathLike[str], info: ValidationInfo) -> Path:
    """A path in a file is relative to that file; one given in Python, to the working folder."""
    return Path(os.path.abspath(Path((info.context or {}).get("folder", ".")) / os.path.expanduser(path)))


def check_local_path(path: str) -> str:
    if found := re.search(r"[?#%\x00-\x1f]", path):
        raise ValueError(
            f"the path {path!r} holds {found[0]!r}, which Iceberg's readers take as part of a URI. "
            "Choose a folder without ?, # and % in its path, or link to this one from such a place"
        )
    return path


def _nameable(path: Path) -> Path:
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise ValueError(f"this locale can't name the file {path}. Set LC_ALL=C.UTF-8") from None
    return path


def _location(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    if not text.strip():
        raise ValueError("this is empty. Give a folder, or a URI such as s3://bucket/warehouse")
    if scheme(text) == "file":
        text = re.sub(r"^file:(//(localhost(?=/))?)?(/(?=[A-Za-z]:))?", "", text, flags=re.IGNORECASE)
    elif scheme(text):
        if not re.match(r"[^:]+:(//[^/]|///?\w)" if scheme(text) == "hdfs" else r"[^:]+://[^/]", text):
            raise ValueError(f"{text!r} names no bucket or host. Write it as {scheme(text)}://NAME/path")
        return text.rstrip("/")
    # Without a scheme, a cluster would look for the path in HDFS.
    return "file:///" + check_local_path(absolute(text, info).as_posix()).lstrip("/")


def _http_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("write a URL that starts with http:// or https://")
    if not re.fullmatch(r"(:\d{1,5})?", re.sub(r"^(.*@)?(\[.*\]|[^:]*)", "", parts.netloc)):
        raise ValueError("the port in this URL is not a number")
    return value.rstrip("/")


Properties = Annotated[dict[str, str], BeforeValidator(flatten)]
Location = Annotated[str, BeforeValidator(_location)]
LocalPath = Annotated[Path, AfterValidator(absolute), AfterValidator(_nameable)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
