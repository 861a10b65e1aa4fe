"""Reads a session's settings, which any thread may change at any time."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from spark_ice.engine import dialect
from spark_ice.engine.bridge import Jvm
from spark_ice.engine.failures import translated
from spark_ice.errors import SparkIceError

_ICEBERGS_OWN = re.compile(r"spark\.sql\.catalog\.default_(iceberg|cache_iceberg|rewrite_catalog)(\..*)?")


def is_icebergs_own(key: str) -> bool:
    """Iceberg sets these in a session that reads with `format("iceberg")`, as some procedures do."""
    return _ICEBERGS_OWN.fullmatch(key) is not None


class Settings:
    def __init__(self, jvm: Jvm, java: Any) -> None:
        self._jvm, self._java = jvm, java
        self._table = java.settings()
        self._known: tuple[str, Mapping[str, str]] = ("", {})

    def get(self, key: str) -> str | None:
        with translated():
            value: str | None = self._java.getConfString(key, None)
        return value

    def all(self) -> Mapping[str, str]:
        """Those that someone has set. It takes one call while they stay the same."""
        with translated():
            text, known = self._table.toString(), self._known
            while text != known[0]:
                pairs = self._jvm.cls("scala.collection.JavaConverters").seqAsJavaList(self._java.getAllConfs().toSeq())
                keys, values = (self._jvm.texts(pairs, ("scala.Tuple2", part)) for part in ("_1", "_2"))
                known, text = (text, dict(zip(keys, values, strict=True))), self._table.toString()
        self._known = known
        return known[1]

    def restore(self, before: Mapping[str, str]) -> list[str]:
        """Put back what `all` gave, and return the keys that had changed. Iceberg's own stay."""
        now = self.all()
        changed = sorted(key for key in {*before, *now} if before.get(key) != now.get(key) and not is_icebergs_own(key))
        with translated():
            for key in changed:
                self._java.setConfString(key, before[key]) if key in before else self._java.unsetConf(key)
        return changed

    def of_values(self) -> dict[str, str]:
        """Those that may change an expression's value and are not at their default. ANSI mode counts when it is off."""
        chosen = {key: value.strip().lower() for key, value in self.all().items() if dialect.changes_values(key)}
        found = {key: value for key, value in chosen.items() if self._default(key) not in (None, value)}
        found.pop(dialect.ANSI, None)  # its default differs between Spark's releases
        with translated():
            return dict(sorted((found if self._java.ansiEnabled() else {**found, dialect.ANSI: "false"}).items()))

    def of_meaning(self) -> dict[str, str]:
        """The same, those that change what a whole query means, and the time zone."""
        return {
            **self.of_values(),
            **{key: value for key in dialect.OF_QUERIES if (value := self.all().get(key))},
            "spark.sql.session.timeZone": self.time_zone,
        }

    @property
    def time_zone(self) -> str:
        with translated():
            return str(self._java.sessionLocalTimeZone())

    def _default(self, key: str) -> str | None:
        """None for a key that this Spark does not know."""
        try:
            with translated():
                return str(self._jvm.cls("org.apache.spark.sql.internal.SQLConf")().getConfString(key)).lower()
        except SparkIceError:
            return None
