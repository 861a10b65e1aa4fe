"""What using a JDBC catalog does to the SQL table that other clients share."""

import sqlite3
from contextlib import closing

import pytest

from spark_ice import config

WITHOUT_VIEWS = """CREATE TABLE iceberg_tables (
    catalog_name, table_namespace, table_name, metadata_location, previous_metadata_location
)"""


@pytest.mark.parametrize(("properties", "altered"), [({}, True), ({"jdbc.schema-version": "V0"}, False)])
def test_spark_adds_the_column_for_views_unless_told_not_to(spark, tmp_path, properties, altered):
    name, file = f"shared_{altered}".lower(), tmp_path / "shared.db"
    catalog = config.JdbcCatalog(uri=f"jdbc:sqlite:{file}", warehouse=str(tmp_path), properties=properties)
    session = spark.newSession()
    for key, value in config.Profile(catalogs={name: catalog}).spark_settings().items():
        if key.startswith("spark.sql.catalog."):
            session.conf.set(key, value)
    with closing(sqlite3.connect(file)) as database:
        database.execute(WITHOUT_VIEWS)
        session.sql(f"SHOW NAMESPACES IN {name}").collect()
        columns = [row[1] for row in database.execute("PRAGMA table_info(iceberg_tables)")]
    assert ("iceberg_type" in columns) == altered
