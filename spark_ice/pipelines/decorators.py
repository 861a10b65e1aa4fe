"""The decorators that make a Python function a model. Each returns the function itself, so tests can call it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar, overload

from typing_extensions import Unpack

from spark_ice import audits
from spark_ice.audits import Audit
from spark_ice.common.options import public
from spark_ice.errors import UsageError
from spark_ice.pipelines.model import Function, also_guarded
from spark_ice.views import MaterializeOptions
from spark_ice.wap.options import OnFailure, Quarantine

Decorated = TypeVar("Decorated", bound=Function)


class ModelOptions(MaterializeOptions, total=False):
    """The options of `Lake.materialize`, and the names that Spark's declarative pipelines have for some of them."""

    comment: str
    table_properties: Mapping[str, object]
    partition_cols: Sequence[str]
    cluster_by: Sequence[str]


@dataclass
class Declarations:
    """What the decorators said while a folder's files ran."""

    views: list[tuple[Function, str, MaterializeOptions]] = field(default_factory=list)
    expectations: list[tuple[Function, Audit, OnFailure]] = field(default_factory=list)

    def options_of(self, function: Function, options: MaterializeOptions) -> MaterializeOptions:
        for owner, audit, on_failure in reversed(self.expectations):  # the lowest decorator runs first
            if inspect.unwrap(owner) is inspect.unwrap(function):
                options = also_guarded(options, [audit], on_failure)
        return options


_declared: ContextVar[Declarations | None] = ContextVar("declared", default=None)


@contextmanager
def collecting() -> Iterator[Declarations]:
    token = _declared.set(found := Declarations())
    try:
        yield found
    finally:
        _declared.reset(token)


@overload
def materialized_view(function: Decorated) -> Decorated: ...
@overload
def materialized_view(
    *, name: str | None = None, **options: Unpack[ModelOptions]
) -> Callable[[Decorated], Decorated]: ...
@public
def materialized_view(
    function: Decorated | None = None, *, name: str | None = None, **options: Unpack[ModelOptions]
) -> Decorated | Callable[[Decorated], Decorated]:
    """Make a function that returns a DataFrame a model, by default of the function's name. It commits nothing.

    The function takes `spark` or no argument. A run may call it several times, so it must only build its rows.
    """
    if function is not None and not callable(function):
        raise UsageError(f"Write @materialized_view(name={function!r}).")
    chosen = _as_materialize(options)

    def declare(function: Decorated) -> Decorated:
        if declared := _declared.get():
            declared.views.append((function, name or function.__name__, chosen))
        return function

    return declare if function is None else declare(function)


@public
def expect(name: str, condition: str) -> Callable[[Decorated], Decorated]:
    """Warn of a model's rows for which the condition is false. It commits nothing."""
    return _expecting(audits.holds(condition, name=name, severity="warn"), "discard")


@public
def expect_or_drop(name: str, condition: str) -> Callable[[Decorated], Decorated]:
    """Move a model's rows for which the condition is false to its quarantine table. It commits nothing."""
    return _expecting(audits.holds(condition, name=name), Quarantine(max_share=1.0))


@public
def expect_or_fail(name: str, condition: str) -> Callable[[Decorated], Decorated]:
    """Fail a model, and leave its table as it is, if the condition is false for a row. It commits nothing."""
    return _expecting(audits.holds(condition, name=name), "discard")


def _expecting(audit: Audit, on_failure: OnFailure) -> Callable[[Decorated], Decorated]:
    def declare(function: Decorated) -> Decorated:
        if declared := _declared.get():
            declared.expectations.append((function, audit, on_failure))
        return function

    return declare


def _as_materialize(options: ModelOptions) -> MaterializeOptions:
    properties = {**options.pop("table_properties", {}), **options.get("properties", {})}
    if "comment" in options:
        properties["comment"] = options.pop("comment")
    if "partition_cols" in options:
        options["partition_by"] = options.pop("partition_cols")
    if "cluster_by" in options:
        options["sort_by"] = options.pop("cluster_by")
    options["properties"] = properties
    return options
