"""Reads TOML files as people save them, and fills in `${VARIABLE}` and `${file:PATH}`."""

from __future__ import annotations

import codecs
import os
import re
import sys
from pathlib import Path
from typing import TypeVar, cast

from spark_ice.common.options import public
from spark_ice.errors import ConfigError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Value = TypeVar("Value")
_REFERENCE = re.compile(r"\$\$\{|\$\{(?:file:(?P<file>[^}]+)|(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^}]*))?)\}")


@public
def read_toml(path: str | os.PathLike[str]) -> dict[str, object]:
    """A TOML file's content. It commits nothing.

    UTF-8 and UTF-16, with a byte-order mark and any line ends, all read the same.
    """
    try:
        text = read_text(Path(path))
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. Check the path.") from None
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8 text. Save the file as UTF-8.") from None
    text = re.sub(r"\r+\n?", "\n", text)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}. {_syntax_hint(text, str(error))}") from None


@public
def expand_variables(value: Value, path: str | os.PathLike[str], key: str = "") -> Value:
    """The value with `${NAME}`, `${NAME:-default}` and `${file:PATH}` filled in. `$${` stands for a plain `${`.

    `path` is the file that the value came from and `key` its place there; errors name both. It commits nothing.
    """
    filled: object = value
    if isinstance(value, dict):
        filled = {name: expand_variables(item, path, f"{key}.{name}".lstrip(".")) for name, item in value.items()}
    elif isinstance(value, list):
        filled = [expand_variables(item, path, key) for item in value]
    elif isinstance(value, str):
        filled = _REFERENCE.sub(lambda found: _look_up(found, Path(path), key), value)
    return cast(Value, filled)


def _look_up(found: re.Match[str], path: Path, key: str) -> str:
    if found["file"]:
        source = path.parent / os.path.expanduser(found["file"])
        try:
            return read_text(source).rstrip("\r\n")
        except (OSError, UnicodeDecodeError) as error:
            reason = getattr(error, "strerror", "it is not text")
            raise ConfigError(f"{path}: {key}: the file {source} can't be read: {reason}. Check the path.") from None
    if not (name := found["name"]):
        return "${"
    value: str | None = os.environ.get(name) or found["default"]
    if value is None:
        state = "empty" if name in os.environ else "not set"
        raise ConfigError(
            f"{path}: {key}: the environment variable {name} is {state}. Set it, or give a default: ${{{name}:-value}}."
        )
    return as_text(value)


def as_text(value: str) -> str:
    """Under an ASCII locale, Python hands over the other letters of a variable or a path as escaped bytes."""
    return value.encode(errors="surrogateescape").decode(errors="surrogateescape")


def read_text(path: Path) -> str:
    data = path.read_bytes()
    return data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")


def _syntax_hint(text: str, problem: str) -> str:
    """The likely fix. The line itself is never shown, as it may hold a password."""
    found = re.search(r"line (\d+)", problem)
    lines = text.rstrip("\n").split("\n")
    line = lines[min(int(found[1]), len(lines)) - 1] if found else lines[-1]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "Replace the curly quotes with straight ones."
    if re.search("[\u00a0\u200b\u202f\ufeff]", line):
        return "The line holds an invisible character, such as a no-break space. Type it again."
    if "\\" in line:
        return "Put text with backslashes in single quotes: 'C:\\data'."
    if "twice" in problem or "overwrite" in problem:
        return "Give each key and each table once, and put a key that holds dots in quotes."
    if re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
        return "Write true and false in lower case."
    return 'A line is a [table] or key = value, with text in quotes: key = "text".'
