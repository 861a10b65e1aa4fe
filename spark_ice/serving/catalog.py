"""The protocol's calls about catalogs, tables and columns, with the columns that JDBC prescribes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from pyspark.sql import types as T

from spark_ice.engine.catalyst.inspection import Parts
from spark_ice.errors import SparkIceError
from spark_ice.names import TableName, is_side_table
from spark_ice.records import keys
from spark_ice.serving.results import Whole, table
from spark_ice.serving.session import Session

# The name in SQL, the code in java.sql.Types, and the size.
_TYPES = {
    "void": ("VOID", 0, None),
    "boolean": ("BOOLEAN", 16, 1),
    "byte": ("TINYINT", -6, 1),
    "short": ("SMALLINT", 5, 2),
    "integer": ("INT", 4, 4),
    "long": ("BIGINT", -5, 8),
    "float": ("FLOAT", 6, 4),
    "double": ("DOUBLE", 8, 8),
    "string": ("STRING", 12, None),
    "binary": ("BINARY", -2, None),
    "decimal": ("DECIMAL", 3, 38),
    "date": ("DATE", 91, 4),
    "timestamp": ("TIMESTAMP", 93, 8),
    "timestamp_ntz": ("TIMESTAMP_NTZ", 93, 8),
    "array": ("ARRAY", 2003, None),
    "map": ("MAP", 2000, None),
    "struct": ("STRUCT", 2002, None),
}
_OTHER = ("", 1111, None)
_TABLES = "TABLE_CAT TABLE_SCHEM TABLE_NAME TABLE_TYPE REMARKS TYPE_CAT TYPE_SCHEM TYPE_NAME SELF_REFERENCING_COL_NAME"
_COLUMNS = """TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME DATA_TYPE:int TYPE_NAME COLUMN_SIZE:int BUFFER_LENGTH:int
    DECIMAL_DIGITS:int NUM_PREC_RADIX:int NULLABLE:int REMARKS COLUMN_DEF SQL_DATA_TYPE:int SQL_DATETIME_SUB:int
    CHAR_OCTET_LENGTH:int ORDINAL_POSITION:int IS_NULLABLE SCOPE_CATALOG SCOPE_SCHEMA SCOPE_TABLE SOURCE_DATA_TYPE:short
    IS_AUTO_INCREMENT"""
_TYPE_INFO = """TYPE_NAME DATA_TYPE:int PRECISION:int LITERAL_PREFIX LITERAL_SUFFIX CREATE_PARAMS NULLABLE:short
    CASE_SENSITIVE:boolean SEARCHABLE:short UNSIGNED_ATTRIBUTE:boolean FIXED_PREC_SCALE:boolean AUTO_INCREMENT:boolean
    LOCAL_TYPE_NAME MINIMUM_SCALE:short MAXIMUM_SCALE:short SQL_DATA_TYPE:int SQL_DATETIME_SUB:int NUM_PREC_RADIX:int"""
_KEYS = """PKTABLE_CAT PKTABLE_SCHEM PKTABLE_NAME PKCOLUMN_NAME FKTABLE_CAT FKTABLE_SCHEM FKTABLE_NAME FKCOLUMN_NAME
    KEY_SEQ:int UPDATE_RULE:int DELETE_RULE:int FK_NAME PK_NAME DEFERRABILITY:int"""


class Catalog:
    """What a session may see. Patterns are those of LIKE, and a nested namespace has dots in its name."""

    def __init__(self, session: Session) -> None:
        self._session, self._engine = session, session.lake.engine

    def catalogs(self) -> Whole:
        names = (name for name in self._engine.iceberg_catalogs() if self._session.rights.sees_part_of((name,)))
        return _result("TABLE_CAT", [[name] for name in names])

    def schemas(self, catalog: str | None, pattern: str | None) -> Whole:
        found = self._namespaces(catalog, pattern)
        return _result("TABLE_SCHEM TABLE_CATALOG", [[".".join(parts[1:]), parts[0]] for parts in found])

    def tables(
        self, catalog: str | None, schema: str | None, pattern: str | None, kinds: Sequence[str] | None
    ) -> Whole:
        found = ((name, kind) for name, kind in self._tables(catalog, schema, pattern) if not kinds or kind in kinds)
        return _result(f"{_TABLES} REF_GENERATION", [[*_named(name), kind, ""] for name, kind in found])

    def columns(self, catalog: str | None, schema: str | None, tables: str | None, pattern: str | None) -> Whole:
        rows = []
        for name, _ in self._tables(catalog, schema, tables):
            try:
                described = self._engine.user_sql(f"TABLE {name.sql}")
                self._session.rights.judge_rows(self._engine, described)
            except SparkIceError:  # one broken view must not hide the rest
                continue
            fields = enumerate(described.schema, 1)
            rows += [[*_named(name), *_column(at, field)] for at, field in fields if _like(pattern, field.name)]
        return _result(_COLUMNS, rows)

    def functions(self, pattern: str | None) -> Whole:
        names = (row[0] for row in self._engine.user_sql("SHOW SYSTEM FUNCTIONS").collect() if _like(pattern, row[0]))
        columns = "FUNCTION_CAT FUNCTION_SCHEM FUNCTION_NAME REMARKS FUNCTION_TYPE:int SPECIFIC_NAME"
        return _result(columns, [[None, None, name, "", 0, name] for name in names])

    def _namespaces(self, catalog: str | None, pattern: str | None) -> Iterator[Parts]:
        chosen, rights = catalog or self._session.namespace[0], self._session.rights
        if chosen in self._engine.iceberg_catalogs() and rights.sees_part_of((chosen,)):
            for parts in ((chosen, *found) for found in self._engine.all_namespaces((chosen,))):
                if rights.sees(parts) and parts[1:] != (keys.RUNS_NAMESPACE,) and _like(pattern, ".".join(parts[1:])):
                    yield parts

    def _tables(self, catalog: str | None, schema: str | None, pattern: str | None) -> Iterator[tuple[TableName, str]]:
        for first, *namespace in self._namespaces(catalog, schema):
            for kind, method in (("TABLE", "listTables"), ("VIEW", "listViews")):
                for name in sorted(self._engine.listed(first, namespace, method)):
                    if _like(pattern, name) and not is_side_table(name):
                        yield TableName(first, tuple(namespace), name), kind


def table_types() -> Whole:
    return _result("TABLE_TYPE", [["TABLE"], ["VIEW"]])


def type_info() -> Whole:
    rows = [
        [name, code, size, None, None, None, 1, code == 12, 3, False, False, False]
        for name, code, size in _TYPES.values()
    ]
    return _result(_TYPE_INFO, rows)


def primary_keys() -> Whole:
    """Nothing enforces a key, so none is told."""
    return _result("TABLE_CAT TABLE_SCHEM TABLE_NAME COLUMN_NAME KEY_SEQ:int PK_NAME", [])


def foreign_keys() -> Whole:
    return _result(_KEYS, [])


def _column(at: int, field: T.StructField) -> list[object]:
    kind = field.dataType
    _, code, size = _TYPES.get(kind.typeName(), _OTHER)
    size, digits = (kind.precision, kind.scale) if isinstance(kind, T.DecimalType) else (size, None)
    facts = [size, None, digits, 10 if isinstance(kind, T.NumericType) else None, int(field.nullable)]
    name = re.sub(r"^\w+", lambda word: word[0].upper(), kind.simpleString())
    comment = str(field.metadata.get("comment", ""))
    return [
        field.name,
        code,
        name,
        *facts,
        comment,
        *[None] * 4,
        at,
        "YES" if field.nullable else "NO",
        *[None] * 4,
        "NO",
    ]


def _named(name: TableName) -> tuple[str, str, str]:
    return name.catalog, ".".join(name.namespace), name.name


def _like(pattern: str | None, name: str) -> bool:
    pieces = re.findall(r"\\.|.", re.sub(r"[%*]+", "%", pattern or "%"), re.DOTALL)
    wild = "".join(
        {"%": "*", "_": "?"}.get(piece, f"[{piece[-1]}]" if piece[-1] in "[?*" else piece[-1]) for piece in pieces
    )
    return fnmatchcase(name.lower(), wild.lower())


def _result(columns: str, rows: Sequence[Sequence[object]]) -> Whole:
    """Rows that are too short end in nulls."""
    named = {name: kind or "string" for name, _, kind in (word.partition(":") for word in columns.split())}
    return table(named, [[*row, *[None] * (len(named) - len(row))] for row in rows])
