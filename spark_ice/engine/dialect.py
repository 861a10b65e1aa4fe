"""The Spark settings under which the same SQL text means something else."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from spark_ice.errors import UsageError
from spark_ice.names import code_and_strings

SUBSTITUTION = "spark.sql.variable.substitute"
ANSI = "spark.sql.ansi.enabled"
OF_QUERIES = ("spark.sql.orderByOrdinal", "spark.sql.groupByAliases")


@dataclass(frozen=True)
class _Fixed:
    """The value that the kit's SQL is written for, and what in a text would be read otherwise under another."""

    value: str
    in_code: str | None = None
    in_strings: str | None = None
    instead: str = ""


# These act only while a statement is parsed and resolved, so fixing them changes nothing in a user's DataFrame.
_FIXED = {
    "spark.sql.parser.escapedStringLiterals": _Fixed("false", in_strings=r"\\", instead="use a Column"),
    "spark.sql.parser.quotedRegexColumnNames": _Fixed("false"),
    "spark.sql.ansi.enforceReservedKeywords": _Fixed("false"),
    "spark.sql.timestampType": _Fixed(
        "TIMESTAMP_LTZ",
        in_code=r"\b(?:timestamp|(?:try_)?(?:to|make)_timestamp|from_(?:json|csv|xml)|(?:try_)?variant_get)\b",
        instead="use a Column or the forms that end in _ntz and _ltz",
    ),
    "spark.sql.groupByOrdinal": _Fixed("true", in_code=r"\bGROUP\s+BY\b", instead="use a DataFrame"),
    "spark.sql.legacy.createEmptyCollectionUsingStringType": _Fixed(
        "false", in_code=r"\b(?:array|map)\s*\(\s*\)", instead="use a Column"
    ),
    "spark.sql.legacy.exponentLiteralAsDecimal.enabled": _Fixed(
        "false", in_code=r"\b\d[\d.]*E[-+]?\d+\b", instead="end the number with BD"
    ),
}
_CHANGES_VALUES = re.compile(
    r"spark\.sql\.(?:legacy\.(?!parquet|avro|execution)|ansi\.|decimalOperations\.|function\.|jsonGenerator\.|icu\."
    r"|binaryOutputStyle|caseSensitive|chunkBase64String|mapKeyDedupPolicy|variant\.allowDuplicateKeys)"
)


def to_fix(settings: Mapping[str, str]) -> dict[str, str]:
    """What must be set, in a session with these settings, for the kit's SQL to mean what it says."""
    return {
        key: fixed.value
        for key, fixed in _FIXED.items()
        if settings.get(key, fixed.value).strip().lower() != fixed.value.lower()
    }


def require_same_reading(text: str, settings: Mapping[str, str]) -> None:
    """Refuse a user's SQL that their own session would read otherwise than the kit's statements are read."""
    for key in to_fix(settings):
        fixed, (code, strings) = _FIXED[key], code_and_strings(text)
        for pattern, part in ((fixed.in_code, code), (fixed.in_strings, strings)):
            if pattern and (found := re.search(pattern, part, re.IGNORECASE)):
                raise UsageError(
                    f"The kit reads SQL with {key}={fixed.value}, but this session has {settings[key]}, which gives"
                    f" `{found[0]}` another meaning. Nothing was run. Unset that, or {fixed.instead}: {text[:200]}"
                )


def changes_values(key: str) -> bool:
    """Whether the setting may change what an expression gives for a row. The time zone is dealt with by itself."""
    return key not in _FIXED and bool(_CHANGES_VALUES.match(key))
