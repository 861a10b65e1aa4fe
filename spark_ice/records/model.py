"""The base of every record that the kit keeps in a table. docs/formats.md lists them."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BeforeValidator, TypeAdapter, ValidationError
from typing_extensions import Self

from spark_ice.errors import ConfigError, UsageError
from spark_ice.records.keys import PART_PREFIX
from spark_ice.records.parts import is_head

Json = dict[str, Any]
Model = TypeVar("Model")
# For what a caller's option put there: nothing ever made it be a bool or a str, so any value has to be read.
Flag = Annotated[bool, BeforeValidator(bool)]
Label = Annotated[str, BeforeValidator(str)]


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()[:24]


class Record:
    """A frozen dataclass whose annotations are its stored form. Each kind of record has a version of its own.

    A new field with a default needs no new version: older records lack it, and older releases pass over it. For any
    other change, append to `UPGRADES` the function that turns the last version's JSON into the new one's.
    """

    UPGRADES: ClassVar[tuple[Callable[[Json], Json], ...]] = ()

    @classmethod
    def format_version(cls) -> int:
        return len(cls.UPGRADES) + 1

    @classmethod
    def parse(cls, text: str, what: str) -> Self:
        """The record in a property or a snapshot's summary. `what` names that place in errors."""
        if is_head(text):
            raise _damaged(what, f"some of its parts, the properties {PART_PREFIX}*, are gone or changed")
        try:
            value = json.loads(text)
        except ValueError:
            value = None
        if not isinstance(value, dict) or "v" not in value:
            raise _damaged(what, "it is not a JSON object with a version")
        return cls.from_value(value, what)

    @classmethod
    def find(cls, holder: Mapping[str, str], key: str) -> Self | None:
        """The record under this key of a table's properties, if there is one."""
        return cls.parse(holder[key], f"The table property {key}") if key in holder else None

    @classmethod
    def from_value(cls, value: Any, what: str) -> Self:
        """A record that lies inside another, as a position does. Without a version it is of the first."""
        version = value.get("v", 1) if isinstance(value, Mapping) else None
        if type(version) is not int or version < 1:
            raise _damaged(what, "it is not a JSON object with a version")
        if version > cls.format_version():
            raise ConfigError(
                f"{what} has format version {version}, and this release reads up to {cls.format_version()}."
                " Upgrade spark-ice."
            )
        fields = {key: item for key, item in value.items() if key != "v"}
        try:
            for upgrade in cls.UPGRADES[version - 1 :]:
                fields = upgrade(fields)
            return cls._from_fields(fields, what)
        except ValidationError as error:
            raise _damaged(what, _first_problem(error)) from None
        except (KeyError, TypeError) as error:  # an upgrade met something other than its version
            raise _damaged(what, f"it does not fit version {version}") from error

    def text(self) -> str:
        return json.dumps({"v": self.format_version(), **self._to_fields()}, separators=(",", ":"))

    def as_read(self, what: str) -> Self:
        """The record as another process will find it. Refuses one that could be stored but not read again."""
        try:
            return self._from_fields(json.loads(self.text()), what)
        except ValidationError as error:
            problem = _first_problem(error)
        except (TypeError, ValueError) as error:
            problem = str(error)
        raise UsageError(f"{what} can't be stored: {problem}. Nothing was written.")

    def to_value(self) -> Json:
        """The form that `from_value` reads."""
        return {**({"v": self.format_version()} if self.UPGRADES else {}), **self._to_fields()}

    @classmethod
    def _from_fields(cls, fields: Json, what: str) -> Self:
        return validated(cls, fields)

    def _to_fields(self) -> Json:
        assert dataclasses.is_dataclass(self)
        return dataclasses.asdict(self)


@dataclasses.dataclass(frozen=True)
class Ownership(Record):
    """Says only that the kit made a side table."""


@dataclasses.dataclass(frozen=True)
class CdcRecord(Record):
    """The settings with which a target of CDC was begun. Columns go by field id."""

    keys: tuple[int, ...]
    tracked: tuple[int, ...]
    deleted_flag: str | None


def validated(model: type[Model], fields: Mapping[str, object]) -> Model:
    """A dataclass from its JSON, with the types that it declares. Keys that it does not know are passed over."""
    kind: type = model
    value: Model = _adapter(kind).validate_python(fields)
    return value


@functools.cache
def _adapter(model: type) -> TypeAdapter[Any]:
    return TypeAdapter(model)


def _first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"


def _damaged(what: str, how: str) -> ConfigError:
    return ConfigError(f"{what} is damaged: {how}. Restore it from an earlier metadata file of the table.")
