"""Fixtures for your own tests. pytest finds them once the package is installed.

    def test_orders_are_kept(ice_lake):
        orders = ice_lake.create_table("shop.orders", "id bigint")

All tests share one SparkSession, and each finds the lake empty.
"""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from spark_ice.errors import UsageError

if TYPE_CHECKING:
    from spark_ice.lake import Lake

_CATALOG = "local"
_SETTINGS = {"spark.master": "local[2]", "spark.sql.shuffle.partitions": "2", "spark.sql.session.timeZone": "UTC"}


@pytest.fixture(scope="session")
def ice_spark_conf() -> Mapping[str, str]:
    """Further settings of the shared session. Override this fixture in your conftest.py."""
    return {}


@pytest.fixture(scope="session")
def ice_config(tmp_path_factory: pytest.TempPathFactory, ice_spark_conf: Mapping[str, str]) -> Path:
    """A spark-ice.toml whose only profile is the tests' lake."""
    if others := [key for key in ice_spark_conf if key.startswith(("spark.sql.catalog.", "spark.sql.defaultCatalog"))]:
        raise UsageError(
            f"ice_spark_conf has {others[0]}. The tests' lake is emptied, so it takes no catalog of yours."
        )
    folder = tmp_path_factory.mktemp("spark-ice")
    catalog = {
        "type": "jdbc",
        "uri": f"jdbc:sqlite:{folder / 'lake' / 'catalog.db'}",
        "warehouse": str(folder / "lake"),
    }
    lines = [f"[profiles.test.catalogs.{_CATALOG}]", *_toml(catalog), "[profiles.test.spark]"]
    (folder / "spark-ice.toml").write_text("\n".join([*lines, *_toml({**_SETTINGS, **ice_spark_conf})]), "utf-8")
    return folder / "spark-ice.toml"


@pytest.fixture
def ice_lake(ice_config: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Lake]:
    """An empty embedded lake. During the test, `connect()` gives it too, and finds no profile of yours."""
    from spark_ice.lake import connect  # pytest imports this module at every start
    from spark_ice.launch.preflight import is_stopped

    monkeypatch.setenv("SPARK_ICE_CONFIG", str(ice_config))
    monkeypatch.delenv("SPARK_ICE_PROFILE", raising=False)
    with connect() as lake:
        settings = lake.engine.settings.all()
        _empty(lake, lake.namespaces(_CATALOG))
        for folder in (path for path in (ice_config.parent / "lake").iterdir() if path.is_dir()):
            shutil.rmtree(folder)
        yield lake
        if not is_stopped(lake.spark.sparkContext):
            for query in lake.spark.streams.active:
                query.stop()
            lake.engine.settings.restore(settings)
            lake.engine.drop_temporary_views()
            lake.spark.catalog.clearCache()
            lake.engine.use((_CATALOG,))


def _empty(lake: Lake, namespaces: Sequence[str]) -> None:
    for namespace in namespaces:
        within, views, tables = lake.namespaces(namespace), lake.views(namespace), lake.tables(namespace)
        for view in views:
            lake.drop_view(view)
        for table in tables:
            table.drop(if_exists=True)  # a view takes its state tables with it
        _empty(lake, within)
        lake.drop_namespace(namespace, if_exists=True)


def _toml(settings: Mapping[str, str]) -> list[str]:
    return [f"{json.dumps(key)} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
