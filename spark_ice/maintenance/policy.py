"""What maintenance may do to a table: the policy, which the table can store, and the preset for frequent commits."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypedDict, get_args

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PlainSerializer, ValidationError
from typing_extensions import Self

from spark_ice.common.durations import duration_text, parse_duration
from spark_ice.common.options import public
from spark_ice.config import config_error
from spark_ice.config.model import Settings
from spark_ice.iceberg.state import TableState
from spark_ice.records import keys
from spark_ice.records.model import Json, Record

StepName = Literal[
    "metadata", "stages", "compaction", "position_deletes", "dangling_deletes", "manifests", "expiry", "orphans"
]
STEPS: tuple[StepName, ...] = get_args(StepName)
_UPKEEP_THRESHOLDS = {
    "retries": 2,  # the next batch is waiting
    "min_input_files": 8,
    "min_delete_files": 2**31 - 1,  # a few deletes in each batch must not have large files rewritten again and again
    "min_manifests": 120,  # Iceberg's appends merge them at 100, unless a table has turned that off
}


def _age(value: object) -> dt.timedelta:
    if (span := parse_duration(value)) < dt.timedelta():
        raise ValueError("an age can't be negative")
    return span


def _a_day_or_more(span: dt.timedelta) -> dt.timedelta:
    if span < dt.timedelta(hours=24):
        raise ValueError("under 24 hours is refused, since the files of a write in progress look like orphans")
    return span


def _listed(value: object) -> object:
    return (value,) if isinstance(value, str) else value


_Age = Annotated[dt.timedelta, BeforeValidator(_age), PlainSerializer(duration_text)]
_Steps = Annotated[tuple[StepName, ...], BeforeValidator(_listed)]


class PolicyOptions(TypedDict, total=False):
    """The keys of `Policy`, as a call takes them. An age may be text such as `7d`, and a size such as `256MiB`."""

    only: StepName | Sequence[StepName]
    skip: StepName | Sequence[StepName]
    retries: int
    checksum: bool
    strategy: Literal["binpack", "sort", "zorder"] | None
    sort_by: str | Sequence[str]
    where: str | None
    rewrite_all: bool
    target_file_size: int | str | None
    min_input_files: int
    delete_ratio: float
    min_delete_files: int
    min_position_files: int
    min_manifests: int
    keep_for: dt.timedelta | str | None
    keep_snapshots: int | None
    keep_metadata_files: int | None
    stage_idle: dt.timedelta | str
    orphan_age: dt.timedelta | str


@public
class Policy(Settings, Record):
    """What `maintain` may do to a table. See docs/maintenance.md.

    None stands for the table's own Iceberg property, or else Iceberg's default.
    """

    only: _Steps = ()
    skip: _Steps = ()
    retries: int = Field(default=5, ge=0, le=100)
    checksum: bool = False

    strategy: Literal["binpack", "sort", "zorder"] | None = None
    sort_by: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    where: str | None = Field(default=None, min_length=1)
    rewrite_all: bool = False
    target_file_size: Annotated[ByteSize, Field(gt=0)] | None = None
    min_input_files: int = Field(default=5, ge=2)
    delete_ratio: float = Field(default=0.3, gt=0, le=1)
    min_delete_files: int = Field(default=10, gt=0)
    min_position_files: int = Field(default=3, ge=2)
    min_manifests: int = Field(default=20, ge=2)

    keep_for: _Age | None = None
    keep_snapshots: int | None = Field(default=None, gt=0)
    keep_metadata_files: int | None = Field(default=None, gt=0)
    stage_idle: _Age = dt.timedelta(days=30)
    orphan_age: Annotated[_Age, AfterValidator(_a_day_or_more)] = dt.timedelta(days=3)

    @classmethod
    def stored(cls, state: TableState) -> Policy:
        """The policy that a table stores, or else the default one."""
        return cls.find(state.properties, keys.POLICY) or cls()

    def over(self, base: Policy) -> Policy:
        """`base`, with the keys that were given to this policy."""
        return Policy(**{**base._given(), **self._given()})

    def to_dict(self) -> dict[str, object]:
        """The keys that were given, as JSON's types."""
        return self.model_dump(mode="json", exclude_unset=True)

    def properties(self) -> dict[str, str]:
        """The stored form, for `Table.set_properties`."""
        return {keys.POLICY: self.text()}

    def allows(self, step: StepName) -> bool:
        """Whether `only` and `skip` let this step run."""
        return step not in self.skip and (not self.only or step in self.only)

    def _given(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set}

    @classmethod
    def _from_fields(cls, fields: Json, what: str) -> Self:
        """Users write this record, so an unknown key is a slip that must not be passed over."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise config_error(error, what, cls) from None

    def _to_fields(self) -> Json:
        return self.to_dict()


@public
class Upkeep(Settings):
    """The maintenance that a job does on its own table, after each `every_commits` commits.

    It merges small files if `compact` is set, and expires all but the last `keep_snapshots` and the last `keep_for`.
    The table's stored policy, its `history.expire.*` properties and main's own retention hold where they keep more.
    """

    every_commits: int = Field(default=25, gt=0)
    keep_snapshots: int = Field(default=50, gt=0)
    keep_for: Annotated[dt.timedelta, BeforeValidator(parse_duration)] | None = None
    compact: bool = True

    def policy(self, stored: Policy) -> Policy:
        """The policy that upkeep runs under, on a table that stores this one. It commits nothing."""
        rewrites: tuple[StepName, ...] = ("compaction", "position_deletes", "dangling_deletes", "manifests")
        return Policy(
            skip=(*stored.skip, "stages", "orphans", *(() if self.compact else rewrites)),
            rewrite_all=False,
            keep_snapshots=max(self.keep_snapshots, stored.keep_snapshots or 1),
            keep_for=max(dt.timedelta(), *(age or dt.timedelta() for age in (self.keep_for, stored.keep_for))),
        ).over(stored.over(Policy.model_validate(_UPKEEP_THRESHOLDS)))
