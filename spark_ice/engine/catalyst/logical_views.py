"""The logical views of a catalog that an analyzed plan reads. Iceberg leaves nothing of one but an alias."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from spark_ice.engine.catalyst.plans import view_exists
from spark_ice.engine.catalyst.trees import plan_nodes
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import TableName, quote


def views_in(engine: Engine, plan: Any) -> dict[TableName, str]:
    """Each with its `view_definition`. A subquery with the name of a view counts as that view too."""
    found = {name: view_definition(engine, name) for name in dict.fromkeys(aliases_in(engine, plan))}
    return {name: text for name, text in found.items() if text is not None}


def aliases_in(engine: Engine, plan: Any) -> list[TableName]:
    """The names that may be those of views."""
    names = []
    with translated():
        for alias in plan_nodes(engine.jvm, plan, "SubqueryAlias"):
            if alias.child().nodeName() in ("Project", "View") and not alias.alias().startswith("__auto_generated"):
                parts = (*engine.jvm.items(alias.identifier().qualifier()), alias.alias())
                with suppress(UsageError):
                    names.append(engine.resolve(quote(*parts)))
    return names


def is_view(engine: Engine, name: TableName) -> bool:
    return bool(name.namespace) and name.catalog in engine.iceberg_catalogs() and view_exists(engine, name)


def view_definition(engine: Engine, name: TableName) -> str | None:
    """All that decides a view's rows and columns, as text. None if there is no such view."""
    if not is_view(engine, name):
        return None
    with translated():
        view = engine.catalog(name.catalog).loadView(engine.identifier(name))
        lists = (view.currentNamespace(), view.queryColumnNames())
        listed = (str([names[at] for at in range(len(names))]) for names in lists)
        return "\n".join((view.query(), view.schema().json(), *listed))
