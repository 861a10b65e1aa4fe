"""Copies of a SparkSession, for work that needs settings or temporary views of its own."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

from pyspark.sql import SparkSession

from spark_ice.engine.bridge import Jvm
from spark_ice.names import mentions

OWN_VIEWS = "_ice_"
_SHARED = ("_sc", "_jsc", "_jvm", "_profiler_collector")


def copy_session(jvm: Jvm, spark: SparkSession, settings: Mapping[str, str | None]) -> SparkSession:
    """A setting of None is removed. The copy starts in the default namespace."""
    java = spark._jsparkSession.cloneSession()
    for key, value in settings.items():
        java.conf().unset(key) if value is None else java.conf().set(key, value)
    original, copied = (session.sessionState().catalogManager() for session in (spark._jsparkSession, java))
    # The copy shares the open catalogs, as new ones would each hold connections that nothing closes.
    getattr(jvm.field(copied, "catalogs"), "$plus$plus$eq")(jvm.field(original, "catalogs"))
    if not spark.version.startswith("3."):  # Spark would leave the copy without the session's variables
        jvm.set_field(copied, "tempVariableManager", original.tempVariableManager())
    copy = object.__new__(type(spark))  # the constructor could make the copy Python's active session
    vars(copy).update({key: value for key, value in vars(spark).items() if key in _SHARED})
    copy._jsparkSession = java
    return copy


class InheritedViews:
    """Keeps a copy's temporary views those of its original, but for the names that the copy has taken for itself."""

    def __init__(self, original: Any, copy: Any) -> None:
        self._original, self._copy = original, copy
        self._lock = threading.Lock()
        for name in view_names(copy, own=True):  # another thread was in the middle of a statement
            copy.dropTempView(name)
        self._inherited = {name: copy.getRawTempView(name) for name in view_names(copy)}

    def renew(self, text: str) -> None:
        """Only if the text names a view."""
        with self._lock:
            names = {*self._inherited, *view_names(self._original)}
            if any(mentions(text, name) for name in names):
                for name in names:
                    self._renew(name)

    def _renew(self, name: str) -> None:
        present, before = self._copy.getRawTempView(name), self._inherited.pop(name, None)
        if present.isDefined() and not present.equals(before):
            return
        if (latest := self._original.getRawTempView(name)).isDefined():
            self._copy.createTempView(name, latest.get(), True)
            self._inherited[name] = latest
        else:
            self._copy.dropTempView(name)


def view_names(catalog: Any, *, own: bool = False) -> list[str]:
    listed: str = catalog.getTempViewNames().mkString("\0")
    return [name for name in listed.split("\0") if name and name.startswith(OWN_VIEWS) == own]
