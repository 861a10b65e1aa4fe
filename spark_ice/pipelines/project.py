"""A pipeline's models on a session, and the call that defines each: in production, or in a development run."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from pyspark.sql import DataFrame

from spark_ice.audits.model import audit_list
from spark_ice.derived.definition import Definition
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.overlay import Overlay
from spark_ice.engine.session import Engine
from spark_ice.errors import ConfigError, UsageError
from spark_ice.monitoring.outcomes import TableRun, failed
from spark_ice.names import TableName, suggestion
from spark_ice.pipelines.analysis import Analyst
from spark_ice.pipelines.folder import read_models
from spark_ice.pipelines.model import Model, also_guarded, without_place
from spark_ice.records import keys
from spark_ice.views import MaterializeOptions
from spark_ice.views.calls import Defining
from spark_ice.wap.options import Quarantine
from spark_ice.wap.quarantine import quarantine_table

log = logging.getLogger(__name__)
# These would put a development table's files among production's, or have it counted as late.
_PRODUCTION_ONLY = re.compile(rf"location|write\..*\.path|{re.escape(keys.FRESHNESS)}")


@dataclass(frozen=True)
class Settings:
    """`options` go by the models' names, and are added to their own. `dev` is the prefix of a development run."""

    name: str
    folder: Path
    namespace: str | None
    options: Mapping[str, MaterializeOptions]
    dev: str | None = None


class Project:
    """For one run. `engine` sees the lake as it is, and `overlay` as the run's models are to see it."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self._settings, namespace = settings, engine.namespace(settings.namespace)
        self.engine = engine.apart(namespace)
        self.overlay = Overlay(self.engine, namespace)
        self.analyst = Analyst(self.overlay, namespace)
        self.models = read_models(self.overlay.engine, self.analyst.functions, settings.folder)
        self._owner = {"development" if settings.dev else "pipeline": settings.name}
        for name, options in settings.options.items():
            self._add(name, options)
        for model in self.models.values():
            if model.name.catalog not in self.engine.iceberg_catalogs():
                raise ConfigError(f"{model.place}: {model.name.catalog} is not an Iceberg catalog. Name one that is.")
            if settings.dev and self.target(model.name) in self.models:
                raise UsageError(f"The prefix {settings.dev} would make {model.name} another model. Choose another.")

    @property
    def is_development(self) -> bool:
        return self._settings.dev is not None

    def target(self, name: TableName) -> TableName:
        """The table that a model's rows go to."""
        first, *rest = name.namespace
        return replace(name, namespace=(f"{self._settings.dev}_{first}", *rest)) if self.is_development else name

    def quarantine(self, name: TableName, *, written: bool = False) -> TableName | None:
        """A model's quarantine table, by the name that models read it by, or else by the one that this run writes."""
        if (policy := self.models[name].options.get("on_failure", "discard")) == "discard":
            return None
        if written and self.is_development:
            return quarantine_table(TableHandle(self.engine, self.target(name)), None).name
        named = policy.table if isinstance(policy, Quarantine) else None
        return quarantine_table(TableHandle(self.engine, name), named).name

    def find(self, name: TableName) -> LoadedTable | None:
        """A model's table."""
        found = self.engine.find(self.target(name))
        stored = Definition.of(found.state) if found else None
        if found and self.is_development and not (stored and "development" in stored.arguments):
            raise UsageError(f"{found.name} exists and no development run made it. Choose another prefix.")
        if found and stored and (other := stored.arguments.get("pipeline")) not in (None, self._settings.name):
            log.warning("%s was a model of the pipeline %s. If it still is, the two rebuild it in turn.", name, other)
        return found

    def owns(self, table: LoadedTable) -> bool:
        return (stored := Definition.in_force(table)) is not None and stored.arguments == self._owner

    def call(self, model: Model, query: str | DataFrame, engine: Engine, *, full: bool) -> Defining:
        options: MaterializeOptions = {**model.options, "full": full or model.options.get("full", False)}
        table = TableHandle(engine, self.target(model.name))
        if not self.is_development:
            return Defining(table, query, options, self._owner, eager=False)
        kept = {k: v for k, v in options.get("properties", {}).items() if not _PRODUCTION_ONLY.fullmatch(k)}
        options = {**options, "properties": kept, "pin": False}
        if isinstance(policy := options.get("on_failure"), Quarantine):
            options["on_failure"] = replace(policy, table=None)
        return Defining(table, query, options, self._owner, eager=False, unstored="a development run made it")

    def failed(self, name: TableName, failure: BaseException) -> TableRun:
        run = failed(self.target(name), failure, self.models[name].place_of(failure))
        assert run.failure is not None
        summary = replace(run.failure, message=without_place(run.failure.message))
        return replace(run, reason=without_place(run.reason), failure=summary)

    def _add(self, text: str, options: MaterializeOptions) -> None:
        if (name := self.engine.resolve(text)) not in self.models:
            known = [str(name).partition(".")[2] for name in self.models]
            raise ConfigError(f"The job has settings for {text}, which is no model. {suggestion(text, known)}")
        model, audits = self.models[name], audit_list(options.get("audits", ()))
        if "on_failure" in options and not audits:
            raise ConfigError(f"The job's on_failure for {text} is for the audits beside it, and there are none.")
        try:
            own = also_guarded(model.options, audits, options.get("on_failure", "discard"))
        except UsageError as wrong:
            raise ConfigError(f"{model.place}: {wrong}") from None
        own = {**own, "properties": {**own.get("properties", {}), **options.get("properties", {})}}
        self.models[name] = replace(model, options={**own, "overwrite": True} if options.get("overwrite") else own)
