"""Turns pydantic's findings into errors that name the file, the key and the likely fix."""

from __future__ import annotations

import os
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from spark_ice.common.options import public
from spark_ice.config.secrets import redact
from spark_ice.errors import ConfigError
from spark_ice.names import nearest, suggestion

_EXPECTED = {
    "string": "text in quotes",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "list": 'a list, such as ["a", "b"]',
    "tuple": 'a list, such as ["a", "b"]',
    "dict": "a table of keys and values",
    "model": "a table of keys and values",
    "path": "a path in quotes",
}


@public
def config_error(
    error: ValidationError, source: str | os.PathLike[str], model: object = None, at: str = ""
) -> ConfigError:
    """One error for all that pydantic found in `source`. Raise it `from None`: the cause may show a secret.

    `model` is the class (or union) that was validated; it supplies "did you mean". `at` is its key in the file.
    It commits nothing.
    """
    found = [(item, *_follow(model, item["loc"])) for item in error.errors()]
    meant = {
        (*keys[:-1], nearest(keys[-1], owner.model_fields))
        for item, keys, owner in found
        if item["type"] == "extra_forbidden" and owner
    }
    lines = [
        f"{'.'.join(filter(None, (at, *keys)))}: {_describe(item, keys, owner)}".removeprefix(": ")
        for item, keys, owner in found
        if not (item["type"] == "missing" and keys in meant)  # One typo is one problem.
    ]
    separator = "\n  " if len(lines) > 1 else " "
    return ConfigError(redact(f"{source}:{separator}{separator.join(dict.fromkeys(lines))}"))


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _describe(item: Mapping[str, Any], keys: tuple[str, ...], owner: type[BaseModel] | None) -> str:
    kind, context = item["type"], item.get("ctx", {})
    if kind == "extra_forbidden":
        known = keys_of(owner) if owner else []
        raw = " A raw Iceberg property goes under 'properties'." if "properties" in known else ""
        return f"unknown key. {suggestion(keys[-1], known)}{raw}" if known else "unknown key. Check its spelling."
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "union_tag_not_found":
        return f"the key {context['discriminator']} is required. Add it."
    if kind == "union_tag_invalid":
        choices = re.findall(r"'([^']*)'", context["expected_tags"])
        return f"{context['discriminator']} can't be {context['tag']!r}. {suggestion(context['tag'], choices)}"
    if kind in ("literal_error", "enum") and (choices := re.findall(r"'([^']*)'", context["expected"])):
        return f"{item['input']!r} is not allowed. {suggestion(str(item['input']), choices)}"
    if kind.endswith(("_type", "_parsing")) and (expected := _EXPECTED.get(kind.split("_")[0])):
        return f"write {expected} here."
    return str(item["msg"]).removeprefix("Value error, ").rstrip(".?") + ("?" if item["msg"].endswith("?") else ".")


def _follow(model: Any, location: tuple[int | str, ...]) -> tuple[tuple[str, ...], type[BaseModel] | None]:
    """The location as the file spells it (no union tags), and the model that owns its last key."""
    keys: list[str] = []
    owner = None
    options = list(_alternatives(model))
    for part in map(str, location):
        models: list[Any] = [option for option in options if isinstance(option, type(BaseModel))]
        if len(options) > 1 and (tagged := [option for option in models if part in _tags(option)]):
            options = tagged[:1]
            continue
        keys.append(part)
        owner = models[0] if models else None
        if owner:
            inner = [field.annotation for name, field in owner.model_fields.items() if part in (name, field.alias)]
        else:
            inner = [
                argument for option in options for argument in typing.get_args(option) if argument not in (str, ...)
            ]
        options = [option for annotation in inner for option in _alternatives(annotation)]
    return tuple(keys), owner


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = typing.get_origin(annotation)
    if origin is typing.Annotated:
        yield from _alternatives(typing.get_args(annotation)[0])
    elif origin is typing.Union or origin is type(int | str):
        for argument in typing.get_args(annotation):
            yield from _alternatives(argument)
    elif annotation not in (None, type(None)):
        yield annotation


def _tags(model: type[BaseModel]) -> set[str]:
    literals = (f.annotation for f in model.model_fields.values() if typing.get_origin(f.annotation) is typing.Literal)
    return {model.__name__, *(str(value) for literal in literals for value in typing.get_args(literal))}
