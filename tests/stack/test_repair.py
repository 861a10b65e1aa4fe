"""Repairs of tables in MinIO, through every catalog, also where the catalog names a file that Spark can't load."""

from __future__ import annotations

import io
import itertools

import pytest

from spark_ice.repairing import applying
from tests.repairing.ordeal import Ordeal
from tests.repairing.victim import run_killed, stop_at_each_step
from tests.repairing.wrecking import assert_expiry_keeps, data_paths, rows_of
from tests.support import ids, metadata_file

CATALOGS = ["postgres", "mariadb", "hive", "hadoop", "glue", "rest", "spark_catalog"]
pytestmark = [pytest.mark.stack, pytest.mark.heavy]


class Bucket:
    def __init__(self, minio):
        self._minio, self._client = minio, minio.client()

    def _key(self, location):
        return location.split("/", 3)[3]

    def read(self, location):
        return self._client.get_object(self._minio.bucket, self._key(location)).data

    def write(self, location, data):
        self._client.put_object(self._minio.bucket, self._key(location), io.BytesIO(data), len(data))

    def delete(self, location):
        self._client.remove_object(self._minio.bucket, self._key(location))

    def list(self, folder):
        keys = self._minio.objects(self._key(folder) + "/")
        return [f"s3://{self._minio.bucket}/{key}" for key in keys if not key.endswith("/")]


@pytest.fixture
def bucket(minio):
    return Bucket(minio)


def ordeal_in(lake, name, catalog, bucket, folder):
    # Iceberg's REST server tries a metadata file that does not parse for minutes before it answers.
    return Ordeal(lake, name, bucket, folder, cut_metadata=catalog != "rest")


@pytest.mark.parametrize("catalog", CATALOGS)
def test_four_kinds_of_damage_are_repaired_at_once(spark, lake, ns, catalog, bucket, tmp_path):
    ordeal = ordeal_in(lake, f"{ns}.orders", catalog, bucket, tmp_path)
    ordeal.assert_a_rerun_finishes()
    assert_expiry_keeps(spark, ordeal.table, rows_of(spark, ordeal.table))


@pytest.mark.parametrize("catalog", CATALOGS)
def test_a_catalog_that_names_a_lost_file_gets_the_one_before(spark, lake, ns, bucket):
    table = lake.create_table(f"{ns}.orders", "id bigint")
    for key in (1, 2):
        spark.sql(f"INSERT INTO {table.name} VALUES ({key})")
    bucket.delete(metadata_file(spark, table))
    assert not table.repair(dry_run=False).ok
    result = table.repair(dry_run=False, accept_loss=True)
    assert result.ok and [loss.rows for loss in result.losses] == [1], str(result)
    spark.sql(f"INSERT INTO {table.name} VALUES (3)")
    assert ids(table) == [1, 3]


@pytest.mark.parametrize("catalog", ["postgres", "hive", "hadoop", "rest"])
def test_a_commit_between_the_plan_and_its_own_is_kept(spark, lake, ns, bucket, monkeypatch):
    table = lake.create_table(f"{ns}.orders", spark.range(0, 2, 1, 1))
    spark.sql(f"ALTER TABLE {table.name} CREATE TAG first")
    bucket.delete(data_paths(spark, table)[0])
    edit, rivals = applying._edit, [f"INSERT INTO {table.name} VALUES (7)"]

    def overtaken(*arguments):
        if rivals:
            spark.sql(rivals.pop())
        return edit(*arguments)

    monkeypatch.setattr(applying, "_edit", overtaken)
    assert table.repair(dry_run=False, accept_loss=True).ok
    assert (ids(table), rivals) == ([7], [])


@pytest.mark.parametrize("catalog", ["hive", "hadoop", "rest"])
def test_a_rerun_finishes_a_repair_that_stopped_at_any_step(lake, ns, catalog, bucket, tmp_path):
    steps = stop_at_each_step(lambda step: ordeal_in(lake, f"{ns}.orders{step}", catalog, bucket, tmp_path / str(step)))
    assert steps == (14 if catalog == "rest" else 18)


def test_a_rerun_finishes_a_killed_repair(lake, ns, catalog, bucket, tmp_path):
    for step in itertools.count():
        ordeal = ordeal_in(lake, f"{ns}.orders{step}", catalog, bucket, tmp_path / str(step))
        was_killed = run_killed(ordeal.table.name, step, ordeal.copy, "rival")
        ordeal.assert_a_rerun_finishes()
        if not was_killed:
            break
    assert step == 18
