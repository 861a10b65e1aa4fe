"""A client's session: its own settings, current namespace and SparkSession."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from spark_ice.engine.catalyst.inspection import Parts, keep_only_builtin_functions
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.lake import Lake
from spark_ice.launch.settings import SHARED_CODE
from spark_ice.names import display
from spark_ice.serving.rights import LOCKED, SETTABLE, UNSAFE_FUNCTIONS, Refused, Rights

_AS_SPARKS_SERVER = {"spark.sql.datetime.java8API.enabled": "true"}
_TWINS, _OTHER_SETTINGS = 32, 100


class Origin:
    """What all sessions are copies of. Those with equal settings share a twin, which has the prepared reflections."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self.namespace = lake, lake.engine.namespace(None)
        self.engine = lake.engine.apart(self.namespace, {**LOCKED, **_AS_SPARKS_SERVER, **SHARED_CODE})
        keep_only_builtin_functions(self.engine, but=UNSAFE_FUNCTIONS)
        self._twins: dict[frozenset[tuple[str, str]], Engine] = {frozenset(): self.engine}
        self._lock = threading.Lock()

    def lake(self, namespace: Parts, settings: Mapping[str, str]) -> Lake:
        lake = copy.copy(self._lake)
        lake.engine = self.engine.apart(namespace, settings)
        lake.spark = lake.engine.spark
        return lake

    def twin(self, settings: Mapping[str, str]) -> Engine | None:
        with self._lock:
            if (key := frozenset(settings.items())) not in self._twins and len(self._twins) < _TWINS:
                self._twins[key] = self.engine.apart(self.namespace, settings)
            return self._twins.get(key)


class Session:
    """Its SparkSession is made at the first statement that the cache does not answer."""

    def __init__(self, origin: Origin, rights: Rights) -> None:
        self._source, self.rights, self._lock = origin, rights, threading.RLock()
        self.namespace = origin.namespace if rights.namespaces is None else rights.namespaces[0]
        self.settings: dict[str, str] = {}
        self.ignored: dict[str, str] = {}
        """What tools set for Hive, or for themselves."""
        self.may_have_views = False
        self.changes = 0
        """It rises before and after each change of the namespace or a setting."""
        self._lake: Lake | None = None

    @property
    def lake(self) -> Lake:
        with self._lock:
            if self._lake is None:
                self._lake = self._source.lake(self.namespace, self.settings)
            return self._lake

    @property
    def twin(self) -> Engine | None:
        return self._source.twin(self.settings)

    @property
    def encoder(self) -> Engine:
        """Spark's encoder changes a setting of the session that it runs in, and so it gets its own."""
        settings = {**self.settings, "is_encoder": "true"}
        return self._source.twin(settings) or self._source.engine.apart(self.namespace, settings)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            self.changes += 1
            try:
                yield
            finally:
                self.changes += 1

    def use(self, namespace: Parts) -> None:
        """Clients ask for `default` unasked, which few Iceberg catalogs have."""
        engine = self._source.engine
        is_there = self.rights.sees(namespace) and (len(namespace) == 1 or engine.has_namespace(namespace))
        if not is_there and namespace[1:] == ("default",):
            return
        self.rights.require([namespace])
        if not is_there:
            raise UsageError(f"There is no namespace {display(*namespace)}.")
        with self._changing():
            self.namespace = namespace
            if self._lake:
                self._lake.engine.use(namespace)

    def resolve_namespace(self, parts: Parts) -> Parts:
        named = self._source.engine.namespace(display(*parts))
        return named if named == parts else (self.namespace[0], *parts)

    def set(self, key: str, value: str | None) -> None:
        """None puts the server's own value back."""
        if key not in SETTABLE:
            if key.startswith("spark.") or len(self.ignored) >= _OTHER_SETTINGS:
                raise Refused(f"{key} is the server's own setting. A client may set: {', '.join(sorted(SETTABLE))}.")
            self.ignored.pop(key, None) if value is None else self.ignored.update({key: value[:1000]})
            return
        with self._changing():
            engine = self.lake.engine
            wanted = {name: text for name, text in {**self.settings, key: value}.items() if text is not None}
            try:
                engine.settings.restore({**self._source.engine.settings.all(), **wanted})
            except UsageError:
                with suppress(UsageError):
                    engine.settings.restore({**self._source.engine.settings.all(), **self.settings})
                raise
            self.settings = wanted

    def shown(self, key: str | None) -> list[tuple[str, str]]:
        """No other setting is told, since any may hold a secret."""
        known = {name: str(self.lake.spark.conf.get(name)) for name in sorted(SETTABLE) if key in (None, name)}
        known |= {name: value for name, value in self.ignored.items() if key in (None, name)}
        return list(known.items()) or [(str(key), "<undefined>")]
