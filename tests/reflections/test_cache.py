"""What is prepared for a reflection is prepared once, however many there are and however many threads ask."""

import dataclasses
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import spark_ice as ice
from spark_ice.names import literal
from spark_ice.records.keys import REFLECTION_PREFIX
from spark_ice.reflections.cache import ReflectionCache
from spark_ice.reflections.candidate import Candidate
from spark_ice.reflections.definition import Definition
from tests.reflections.sales import reflections_read


@pytest.fixture
def calls(monkeypatch):
    """Notes each call of one of `Candidate`'s costly methods, which still runs."""

    def watch(name):
        method, seen = getattr(Candidate, name), []

        def noting(*arguments, **options):
            seen.append(name)
            return method(*arguments, **options)

        monkeypatch.setattr(Candidate, name, noting)
        return seen

    return watch


@pytest.fixture
def table(lake, spark, ns):
    spark.sql(f"CREATE TABLE {ns}.t USING iceberg AS SELECT id % 2 AS odd FROM range(0, 10, 1, 1)")
    return f"{ns}.t"


def test_a_table_with_many_reflections_has_each_prepared_once(lake, spark, table, calls):
    lake.table(table).reflections.create("r", dimensions="odd", refresh=False)
    first = Definition.find(lake.engine.load(lake.engine.resolve(table)).state.properties, REFLECTION_PREFIX + "r")

    def define(numbers):
        copies = (dataclasses.replace(first, name=f"r{number}") for number in numbers)
        listed = ", ".join(f"'{REFLECTION_PREFIX}{copy.name}' = {literal(copy.text())}" for copy in copies)
        spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ({listed})")

    prepared, query = calls("__init__"), f"SELECT count(*) FROM {table}"
    for numbers, total in ((range(127), 128), ([127], 129), ([128], 130)):
        define(numbers)
        assert len(lake.explain(query).considered) == total == len(prepared)


def test_threads_that_ask_at_once_share_the_work(lake, spark, table, calls):
    lake.table(table).reflections.create("r", dimensions="odd")
    spark.sql(f"INSERT INTO {table} VALUES (1)")
    prepared, combined, together = calls("__init__"), calls("_combine"), threading.Barrier(4)

    def ask(_):
        together.wait()
        return lake.sql(f"SELECT count(*) FROM {table}")

    with ThreadPoolExecutor(4) as pool:
        frames = list(pool.map(ask, range(4)))
    assert [(reflections_read(frame), frame.first()[0]) for frame in frames] == [({"r"}, 11)] * 4
    assert (len(prepared), len(combined)) == (1, 1)


def test_the_cache_lasts_until_its_lake_is_closed_or_forgotten(spark):
    lake = ice.Lake(spark)
    first = ReflectionCache.of(lake.engine)
    lake.close()
    second = weakref.ref(ReflectionCache.of(lake.engine))
    gc.collect()
    assert second() is ReflectionCache.of(lake.engine) is not first
    del lake, first
    gc.collect()
    assert second() is None
