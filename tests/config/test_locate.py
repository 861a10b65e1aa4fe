from __future__ import annotations

from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from spark_ice import config
from spark_ice.config import Profile, list_tables, load_profile, locate_table, pyiceberg_catalog
from spark_ice.config.readiness import catalog_warnings
from spark_ice.errors import ConfigError, ServiceError, TableNotFound, UsageError
from spark_ice.names import TableName
from tests.config.servers import rest_catalog, rest_error


@pytest.fixture
def folder(tmp_path) -> Path:
    return tmp_path / "my lake 数据"


@pytest.fixture
def table(folder):
    folder.mkdir()
    catalog = SqlCatalog("local", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder.parent}/files")
    for namespace in ("shop", "empty"):
        catalog.create_namespace(namespace)
    yield catalog.create_table(("shop", "o'rders"), pa.schema([("id", pa.int64())]))
    catalog.close()


def test_a_table_is_located_though_its_metadata_is_gone_and_the_catalog_is_untouched(folder, table):
    Path(table.metadata_location.removeprefix("file://")).unlink()
    before = (folder / "catalog.db").read_bytes()
    profile = load_profile(warehouse=folder)
    for name in ("shop.`o'rders`", "local.shop.`o'rders`"):
        found = locate_table(profile, name)
        assert (found.name, found.metadata_location) == (
            TableName("local", ("shop",), "o'rders"),
            table.metadata_location,
        )
    assert list_tables(profile, "shop") == list_tables(profile, "local.shop") == [found.name]
    assert list_tables(profile, "empty") == []
    assert [path.name for path in folder.iterdir()] == ["catalog.db"]
    assert (folder / "catalog.db").read_bytes() == before


def test_what_is_missing_is_named(folder, table):
    profile = load_profile(warehouse=folder)
    with pytest.raises(TableNotFound, match="Did you mean local.shop.`o'rders`"):
        locate_table(profile, "shop.orders")
    with pytest.raises(TableNotFound, match="no namespace local.sho"):
        list_tables(profile, "sho")
    with pytest.raises(UsageError, match="has no namespace"):
        locate_table(profile, "orders")


def test_a_missing_lake_is_not_created(tmp_path):
    for action in (lambda it: locate_table(it, "a.b"), lambda it: list_tables(it, "a"), pyiceberg_catalog):
        with pytest.raises(ConfigError, match="does not exist yet"):
            action(load_profile(warehouse="typo"))
    assert not list(tmp_path.iterdir())


def test_under_another_catalog_name_the_kit_points_out_the_right_one(folder, table):
    right = load_profile(warehouse=folder)
    assert pyiceberg_catalog(right).load_table(("shop", "o'rders")).metadata_location == table.metadata_location
    assert not catalog_warnings(right, "local")
    wrong = Profile(catalogs={"b": right.catalogs["local"]})
    with pytest.raises(TableNotFound, match="under the catalog name 'local'"):
        locate_table(wrong, "shop.`o'rders`")
    assert "only under the catalog name 'local'" in catalog_warnings(wrong, "b")[0]


@pytest.mark.parametrize(
    ("hint", "files", "expected"),
    [
        ("2", ["v1", "v2"], "v2"),
        ("9", ["v9", "v10.gz"], "v10.gz"),
        (None, ["v9", "v10"], "v10"),
        ("garbage", ["v1", "v2"], "v2"),
        ("3\n", ["v1", "v2"], "v3"),
    ],
)
def test_a_hadoop_table_is_located_as_iceberg_would(tmp_path, hint, files, expected):
    metadata = tmp_path / "w/a/b/t/metadata"
    metadata.mkdir(parents=True)
    (tmp_path / "w/a/b/not_a_table").mkdir()
    for name in files:
        (metadata / f"{name}.metadata.json").write_text("not JSON")
    if hint:
        (metadata / "version-hint.text").write_text(hint)
    profile = Profile(catalogs={"h": config.HadoopCatalog(warehouse="w")})
    assert locate_table(profile, "a.b.t").metadata_location == f"file://{metadata}/{expected}.metadata.json"
    assert list_tables(profile, "a.b") == [TableName("h", ("a", "b"), "t")]
    with pytest.raises(TableNotFound):
        locate_table(profile, "a.b.not_a_table")


def test_a_rest_table_comes_with_its_vended_keys_and_is_located_when_unreadable():
    sound = {
        "metadata-location": "s3://b/t/metadata/1.metadata.json",
        "metadata": {"format-version": 99},
        "config": {"s3.endpoint": "http://127.0.0.1:1", "token": "not-for-files"},
        "storage-credentials": [
            {"prefix": "s3://b/t", "config": {"s3.access-key-id": "vended-key"}},
            {"prefix": "s3://other", "config": {"s3.access-key-id": "other-key"}},
        ],
    }
    gone = "s3://b/lost/metadata/2.metadata.json"
    answers = {
        "/v1/namespaces/a%1Fb/tables/t": (200, sound),
        "/v1/namespaces/a/tables/lost": rest_error(404, "NotFoundException", f"Location does not exist: {gone}"),
    }
    with rest_catalog("right-secret", answers) as uri:
        profile = Profile(catalogs={"r": config.RestCatalog(uri=uri, client_id="me", client_secret="right-secret")})
        found = locate_table(profile, "a.b.t")
        assert found.metadata_location == sound["metadata-location"]
        assert found.io_properties == {"s3.endpoint": "http://127.0.0.1:1", "s3.access-key-id": "vended-key"}
        assert "vended-key" not in repr(found) + config.redact("vended-key")
        assert locate_table(profile, "a.lost").metadata_location == gone
        with pytest.raises(TableNotFound):
            locate_table(profile, "a.never")
        wrong = Profile(catalogs={"r": config.RestCatalog(uri=uri, client_id="me", client_secret="wrong-secret")})
        with pytest.raises(ServiceError, match="invalid_client") as caught:
            locate_table(wrong, "a.b.t")
        assert "wrong-secret" not in f"{caught.value} {caught.value.__cause__}"


@pytest.mark.parametrize("kind", ["jdbc:postgresql", "jdbc:mariadb", "thrift", "http"])
def test_an_unreachable_catalog_is_one_clear_error(kind, closed_port):
    model = {"thrift": config.HiveCatalog, "http": config.RestCatalog}.get(kind, config.JdbcCatalog)
    profile = Profile(catalogs={"c": model(uri=f"{kind}://127.0.0.1:{closed_port}/", warehouse="w")})
    with pytest.raises(ServiceError, match=f"can't be reached at 127.0.0.1:{closed_port}"):
        locate_table(profile, "a.b")


@pytest.mark.parametrize("kind", ["jdbc:postgresql", "jdbc:mariadb", "thrift", "http", "https"])
def test_a_catalog_that_accepts_a_connection_and_hangs_is_given_up_on(kind, silent_port):
    model = {"t": config.HiveCatalog, "h": config.RestCatalog, "j": config.JdbcCatalog}[kind[0]]
    profile = Profile(catalogs={"c": model(uri=f"{kind}://127.0.0.1:{silent_port}/", warehouse="w")})
    with pytest.raises(ServiceError, match=rf"127.0.0.1:{silent_port} \(it accepts a connection, but said nothing"):
        locate_table(profile, "a.b")
