"""Reads the models of a folder. Python files are run, but not their models' functions."""

from __future__ import annotations

import inspect
import os
import sys
import threading
import types
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spark_ice.common.lexer import Cursor, MalformedStatement
from spark_ice.config.toml import read_text
from spark_ice.engine.session import Engine
from spark_ice.errors import ConfigError, SparkIceError, SparkStopped
from spark_ice.names import TableName
from spark_ice.pipelines.decorators import collecting
from spark_ice.pipelines.functions import Functions
from spark_ice.pipelines.model import Model, line_in, place
from spark_ice.views import statements

_importing = threading.Lock()


def read_models(engine: Engine, functions: Functions, folder: Path) -> dict[TableName, Model]:
    """A file that can't be read stops all, since its models' tables would pass for up-to-date sources."""
    models: dict[str, Model] = {}
    problems = []
    with _helpers_in(folder):
        for path in _files(folder):
            try:
                for model in _sql(engine, path) if path.suffix.lower() == ".sql" else _python(engine, functions, path):
                    if (first := models.setdefault(str(model.name).lower(), model)) is not model:
                        problems.append(f"{model.place}: {model.name} is also defined at {first.place}.")
                    if not model.name.namespace:
                        problems.append(f"{model.place}: Name the model's namespace, or give the job a `namespace`.")
            except SparkStopped:
                raise
            except Exception as failure:
                problems.append(_problem(path, failure))
    if problems:
        raise ConfigError("\n".join([*problems, "Nothing was run."]))
    if not models:
        raise ConfigError(f"{folder} has no model: no CREATE MATERIALIZED VIEW, and no @materialized_view.")
    return {model.name: model for model in models.values()}


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise ConfigError(f"The folder of models {folder} does not exist.")
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        found += [Path(parent, name) for name in names if not name.startswith((".", "_"))]
    return sorted(path for path in found if path.suffix.lower() in (".sql", ".py"))


def _problem(path: Path, failure: Exception) -> str:
    if isinstance(failure, MalformedStatement):
        return f"{place(path, failure.line)}: {failure.problem.removesuffix(' Nothing was changed.')}"
    if isinstance(failure, SyntaxError) and failure.filename == str(path):
        return f"{place(path, failure.lineno)}: SyntaxError: {failure.msg}"
    if isinstance(failure, UnicodeDecodeError):
        return f"{place(path, failure.object.count(10, 0, failure.start) + 1)}: This is not UTF-8. Save the file so."
    kind = "" if isinstance(failure, SparkIceError) else f"{type(failure).__name__}: "
    return f"{place(path, line_in(path, failure))}: {kind}{failure}"


def _sql(engine: Engine, path: Path) -> Iterator[Model]:
    # Line ends that an editor changes are no change of the model.
    script = Cursor.over(read_text(path).replace("\r\n", "\n"))

    def line(at: int) -> int:
        return script.text.count("\n", 0, at) + 1

    for cursor in script.statements():
        start = cursor.position
        if "STREAMING" in (token.word for token in cursor.tokens[:5]) and not cursor.at("CREATE MATERIALIZED"):
            raise cursor.fault("A model is a MATERIALIZED VIEW. A stream goes under [[sources]] in the job file.")
        if not cursor.accept("CREATE"):
            raise cursor.expected("CREATE MATERIALIZED VIEW")
        found = statements.create(cursor)
        lines = {name: line(at) for name, at in found.audits_at.items()}
        yield Model(
            engine.resolve(found.name), found.query, found.options or {}, path, line(start), line(found.query_at), lines
        )


def _python(engine: Engine, functions: Functions, path: Path) -> Iterator[Model]:
    """It is compiled each time, since Python's own cache misses an edit within the same second."""
    module = types.ModuleType(f"spark_ice_model_{uuid.uuid4().hex}")
    sys.modules[module.__name__] = module
    try:
        with collecting() as declared, functions.importing() as spark:
            vars(module).update(__file__=str(path), spark=spark)
            exec(compile(read_text(path), str(path), "exec", dont_inherit=True), vars(module))
    finally:
        del sys.modules[module.__name__]  # so that a UDF is sent to the executors whole, and not by its module's name
    models = {inspect.unwrap(function) for function, _, _ in declared.views}
    if stray := [function for function, _, _ in declared.expectations if inspect.unwrap(function) not in models]:
        raise ConfigError(f"{stray[0].__name__} has an expectation, but no @materialized_view.")
    for function, name, options in declared.views:
        code = getattr(inspect.unwrap(function), "__code__", None)
        line = code.co_firstlineno if code and code.co_filename == str(path) else 1
        yield Model(engine.resolve(name), function, declared.options_of(function, options), path, line)


@contextmanager
def _helpers_in(folder: Path) -> Iterator[None]:
    """The files may import modules of the folder. Those are forgotten afterwards, so the next run sees an edit."""
    with _importing:
        before, caches, sys.dont_write_bytecode = set(sys.modules), sys.dont_write_bytecode, True
        sys.path.append(str(folder))
        sys.path_importer_cache.pop(str(folder), None)
        try:
            yield
        finally:
            sys.path.remove(str(folder))
            sys.dont_write_bytecode = caches
            for name in set(sys.modules) - before:
                spec = sys.modules[name].__spec__
                homes = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
                if any(Path(home).is_relative_to(folder) for home in homes):
                    del sys.modules[name]
