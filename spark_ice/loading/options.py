"""The options of a load, shared by the Python call, the command and job files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ValidationError
from typing_extensions import TypedDict, Unpack

from spark_ice.audits import Audit
from spark_ice.common.options import public, require_choice, require_options
from spark_ice.decoding.options import Format, ReadOptions
from spark_ice.errors import UsageError
from spark_ice.wap.options import OnFailure, Quarantine, failure_policy, quarantine_of

if TYPE_CHECKING:
    from pydantic._internal._model_construction import ModelMetaclass as _Checked
else:

    class _Checked(type(BaseModel)):
        # Not __init__, which pydantic would also call for a job file's table, losing its place in the file.
        def __call__(cls, *arguments, **options):
            require_options(cls.__name__, options, cls.model_fields)
            try:
                return super().__call__(*arguments, **options)
            except ValidationError as error:
                faults = (f"{'.'.join(map(str, e['loc'])) or 'options'}: {e['msg']}" for e in error.errors())
                raise UsageError(f"Wrong load options. {'; '.join(faults)}".replace("Value error, ", "")) from None


BadFiles = Literal["error", "set_aside"]


class LoadKeywords(TypedDict, total=False):
    """The fields of `LoadOptions`, as keywords."""

    format: Format | None
    encoding: str | None
    delimiter: str | None
    quote: str
    backslash_escapes: bool
    header_line: int | None
    columns: Sequence[str]
    footer_lines: int | None
    trim: bool
    null_markers: str | Sequence[str]
    quoted_empty: Literal["null", "text"] | None
    decimal_mark: Literal[".", ","] | None
    thousands: Literal[",", ".", " ", "'"] | None
    date_format: str | None
    timestamp_format: str | None
    time_zone: str | None
    types: Mapping[str, str]
    rename: Mapping[str, str]
    round: str | Sequence[str]
    extra_columns: Literal["error", "ignore", "add"]
    missing_columns: Literal["error", "null"]
    short_rows: Literal["error", "null"]
    ignore_folders: bool


@public
class LoadOptions(ReadOptions, metaclass=_Checked):
    """How to read the files. What is left unset is taken from each file, or refused where the file is ambiguous."""

    @classmethod
    def parse(cls, **options: Unpack[LoadKeywords]) -> LoadOptions:
        """The options, or a UsageError that names each wrong one. It commits nothing."""
        return cls(**options)  # type: ignore[arg-type]  # the validators take more than the fields hold


@dataclass(frozen=True)
class Request:
    """The arguments of `load_files`. With `is_job`, a backfill is not done again for rows that came or went since."""

    options: LoadOptions = field(default_factory=LoadOptions.parse)
    create: bool = False
    partition_by: str | Sequence[str] = ()
    audits: Sequence[Audit] = ()
    token: str | None = None
    provenance: bool = False
    replace_where: str | None = None
    force: bool = False
    on_failure: OnFailure = "discard"
    bad_files: BadFiles = "error"
    is_job: bool = False

    def __post_init__(self) -> None:
        failure_policy(self.on_failure)
        require_choice("bad_files", self.bad_files, ("error", "set_aside"))
        for name in ("provenance", "force"):
            require_choice(name, getattr(self, name), (True, False))
        if self.replace_where is not None and not (isinstance(self.replace_where, str) and self.replace_where.strip()):
            raise UsageError(f"replace_where is a SQL condition, such as 'month = 1', not {self.replace_where!r}.")

    @property
    def quarantine(self) -> Quarantine | None:
        return quarantine_of(self.on_failure)
