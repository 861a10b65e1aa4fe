"""Lists a catalog, and makes and drops its namespaces and views."""

from __future__ import annotations

from collections.abc import Mapping

from spark_ice.engine.catalyst.analysis import statement
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import TableName, display, literal, quote
from spark_ice.operations.definition import create_namespace, property_text


def list_tables(engine: Engine, namespace: str | None) -> list[TableName]:
    catalog, *parts = _existing(engine, namespace)
    return [TableName(catalog, tuple(parts), name) for name in sorted(engine.listed(catalog, parts, "listTables"))]


def list_views(engine: Engine, namespace: str | None) -> list[str]:
    catalog, *parts = _existing(engine, namespace)
    return [display(catalog, *parts, name) for name in sorted(engine.listed(catalog, parts, "listViews"))]


def list_namespaces(engine: Engine, parent: str | None) -> list[str]:
    parts = engine.namespace(parent) if parent else engine.namespace(None)[:1]
    return sorted(display(parts[0], *found) for found in engine.namespaces(parts))


def ensure_namespace(engine: Engine, name: str, properties: Mapping[str, object]) -> None:
    parts = engine.namespace(name)
    create_namespace(engine, parts)
    if properties:
        pairs = ", ".join(f"{literal(key)} = {literal(property_text(value))}" for key, value in properties.items())
        engine.sql(f"ALTER NAMESPACE {quote(*parts)} SET PROPERTIES ({pairs})")


def namespace_properties(engine: Engine, name: str) -> dict[str, str]:
    return engine.namespace_properties(_existing(engine, name))


def drop_namespace(engine: Engine, name: str, *, if_exists: bool) -> None:
    engine.sql(f"DROP NAMESPACE {'IF EXISTS ' if if_exists else ''}{quote(*engine.namespace(name))}")


def create_view(engine: Engine, name: str, query: str, *, replace: bool) -> None:
    engine.require_same_reading(query)
    if not statement(engine, query).is_query:
        raise UsageError(f"A view is made from a query, not from: {query.strip()[:200]}")
    full = engine.resolve(name)
    create_namespace(engine, full.parts[:-1])
    engine.sql(f"CREATE {'OR REPLACE ' if replace else ''}VIEW {full.sql} AS {query}")


def drop_view(engine: Engine, name: str, *, if_exists: bool) -> None:
    engine.sql(f"DROP VIEW {'IF EXISTS ' if if_exists else ''}{engine.resolve(name).sql}")


def _existing(engine: Engine, namespace: str | None) -> tuple[str, ...]:
    parts = engine.namespace(namespace)
    if len(parts) < 2 or not engine.has_namespace(parts):
        known = ", ".join(list_namespaces(engine, quote(parts[0]))) or "none"
        raise UsageError(f"{display(*parts)} is not a namespace. That catalog's namespaces: {known}.")
    return parts
