from __future__ import annotations

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import sqlalchemy

from spark_ice import config
from spark_ice.config import S3, Profile, io_properties, io_properties_from_spark, load_profile, pyiceberg_properties
from spark_ice.config.readiness import catalog_warnings, prepare_catalogs
from spark_ice.errors import ServiceError
from spark_ice.launch.installed import find_platform
from spark_ice.launch.jar_plan import plan_jars

EXAMPLES = sorted((Path(__file__).parents[2] / "conf").glob("*.toml"))
MINIO = S3(endpoint="http://127.0.0.1:9000", access_key_id="the-id", secret_access_key="the-key")


def only(catalog) -> Profile:
    return Profile(catalogs={"c": catalog})


@pytest.mark.parametrize("comments", ["as written", "switched on"])
@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.name)
def test_every_example_profile_loads(file, comments, monkeypatch):
    text = file.read_text()
    if comments == "switched on":
        Path("hive-site.xml").write_text("<configuration/>")
        text = re.sub(r"(?m)^# (?=\w+ = )", "", text).replace("/etc/hive/conf/", "")
    Path("copy.toml").write_text(text)
    samples = {"CATALOG_URI": "http://127.0.0.1:1", "WAREHOUSE": "s3://b/w"}
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, samples.get(name, "sample"))
    for name in config.read_toml("copy.toml")["profiles"]:
        profile = load_profile(name, path="copy.toml")
        settings = profile.spark_settings()
        assert settings[f"spark.sql.catalog.{settings['spark.sql.defaultCatalog']}"].startswith("org.apache.iceberg")
        assert plan_jars(profile, find_platform())[0].name.startswith("iceberg-spark-runtime")


def test_there_is_an_example_for_each_type_of_catalog():
    found = {kind for file in EXAMPLES for kind in re.findall(r'(?m)^type = "(\w+)"', file.read_text())}
    assert found == {"jdbc", "hive", "hadoop", "glue", "rest", "custom"}


def test_one_endpoint_sets_path_style_and_region_for_both_s3_clients():
    found = only(config.GlueCatalog(warehouse="s3://b/w", s3=MINIO)).catalog_properties()
    assert found["io-impl"].endswith("S3FileIO")
    assert found["s3.endpoint"] == found["hadoop.fs.s3a.endpoint"] == "http://127.0.0.1:9000"
    assert found["s3.path-style-access"] == found["hadoop.fs.s3a.path.style.access"] == "true"
    assert found["client.region"] == found["hadoop.fs.s3a.endpoint.region"] == "us-east-1"


def test_without_keys_the_default_chain_applies_and_a_role_and_kms_can_be_set():
    plain = only(config.HadoopCatalog(warehouse="s3a://b/w"))
    provider = "hadoop.fs.s3a.aws.credentials.provider"
    assert plain.catalog_properties()[provider].endswith(".DefaultCredentialsProvider")
    assert plain.catalog_properties(sdk_v1=True)[provider].endswith(".DefaultAWSCredentialsProviderChain")
    assert io_properties(plain) == {}
    s3 = S3(region="eu-west-1", role_arn="arn:r", kms_key="alias/k")
    found = only(config.GlueCatalog(warehouse="s3://b/w", s3=s3)).catalog_properties()
    assert found["client.assume-role.arn"] == found["hadoop.fs.s3a.assumed.role.arn"] == "arn:r"
    assert found["s3.sse.key"] == found["hadoop.fs.s3a.encryption.key"] == "alias/k"


def test_one_catalogs_s3a_settings_never_become_anothers_defaults():
    minio = config.HadoopCatalog(warehouse="s3a://b/w", s3=MINIO)
    assert only(minio).spark_settings()["spark.hadoop.fs.s3a.endpoint"] == MINIO.endpoint
    both = Profile(catalogs={"minio": minio, "aws": config.GlueCatalog(warehouse="s3://real/w")})
    assert not [key for key in both.spark_settings() if key.startswith("spark.hadoop.")]
    assert "s3.endpoint" not in io_properties(both, "aws")


@pytest.mark.parametrize(
    ("dialect", "java", "python"),
    [
        ("postgresql", ("jdbc.sslmode", "require"), ("sslmode", "require")),
        ("mysql", ("jdbc.sslMode", "REQUIRED"), ("ssl_check_hostname", "false")),
        ("mariadb", ("jdbc.sslMode", "trust"), ("ssl_check_hostname", "false")),
    ],
)
def test_login_and_ssl_reach_both_drivers(dialect, java, python):
    login = {"user": "me@corp", "password": "p@ss/w:rd %+#?"}
    profile = only(config.JdbcCatalog(uri=f"jdbc:{dialect}://db:77/ice", warehouse="w", ssl="require", **login))
    assert java in profile.catalog_properties().items()
    url = sqlalchemy.make_url(pyiceberg_properties(profile)["uri"])
    assert (url.username, url.password, url.host, url.port, url.database) == (*login.values(), "db", 77, "ice")
    assert python in url.query.items()


def test_hives_uri_and_kerberos_come_from_hive_site(monkeypatch, tmp_path):
    site = {
        "hive.metastore.uris": "thrift://a:9083,thrift://b:9083",
        "hive.metastore.warehouse.dir": "/user/hive/warehouse",
        "hive.metastore.sasl.enabled": "true",
        "hive.metastore.kerberos.principal": "hms/_HOST@EXAMPLE.COM",
    }
    entries = "".join(f"<property><name>{k}</name><value>\n {v}</value></property>" for k, v in site.items())
    Path("hive-site.xml").write_text(f"<configuration>{entries}</configuration>")
    monkeypatch.setenv("HIVE_CONF_DIR", str(tmp_path))
    profile = Profile(catalogs={"spark_catalog": config.HiveCatalog()})
    settings = profile.spark_settings()
    assert settings["spark.sql.catalog.spark_catalog"].endswith("SparkSessionCatalog")
    assert settings["spark.sql.catalog.spark_catalog.uri"] == settings["spark.hadoop.hive.metastore.uris"]
    assert settings["spark.sql.catalog.spark_catalog.warehouse"] == "/user/hive/warehouse"
    assert settings["spark.sql.catalog.spark_catalog.hadoop.hive.metastore.sasl.enabled"] == "true"
    assert pyiceberg_properties(profile)["hive.kerberos-service-name"] == "hms"


def test_a_custom_catalog_has_a_class_and_no_type():
    assert only(config.CustomCatalog(impl="a.B", properties={"x": 1})).catalog_properties() == {
        "catalog-impl": "a.B",
        "x": "1",
    }


def test_a_hadoop_catalog_is_warned_of_until_it_has_a_lock(caplog):
    prepare_catalogs(only(config.HadoopCatalog(warehouse="w")))
    assert "unsafe for several writers" in caplog.text
    assert not catalog_warnings(only(config.HadoopCatalog(warehouse="s3a://b/w", lock_table="locks")), "c")


def test_only_an_unreachable_default_catalog_stops_a_start(closed_port, caplog):
    dead = config.HiveCatalog(uri=f"thrift://127.0.0.1:{closed_port}", warehouse="w")
    with pytest.raises(ServiceError, match=f"metastore of the catalog 'c' can't be reached at 127.0.0.1:{closed_port}"):
        prepare_catalogs(only(dead))
    prepare_catalogs(Profile(catalogs={**Profile.embedded("lake").catalogs, "dead": dead}))
    assert "'dead' can't be reached" in caplog.text


def test_a_frozen_store_stops_a_start_and_one_live_metastore_of_two_is_enough(silent_port):
    frozen = S3(endpoint=f"http://127.0.0.1:{silent_port}")
    with pytest.raises(ServiceError, match="S3 endpoint of the catalog 'c' can't be reached.*said nothing"):
        prepare_catalogs(only(config.HadoopCatalog(warehouse="s3a://b/w", s3=frozen)))
    with socket.create_server(("127.0.0.1", 0)) as live, ThreadPoolExecutor() as pool:
        live.settimeout(10)
        hangs_up = pool.submit(lambda: live.accept()[0].close())
        uri = ",".join(f"thrift://127.0.0.1:{port}" for port in (silent_port, live.getsockname()[1]))
        prepare_catalogs(only(config.HiveCatalog(uri=uri, warehouse="w")))
        hangs_up.result()


def test_an_adopted_sessions_file_access_comes_from_the_client_that_it_uses():
    s3a = {"endpoint": "old:9000", "connection.ssl.enabled": "false", "access.key": "a", "secret.key": "b"}
    conf = {f"spark.hadoop.fs.s3a.{key}": value for key, value in s3a.items()} | {
        "spark.sql.catalog.h.type": "hadoop",
        "spark.sql.catalog.h.warehouse": "s3a://bucket/w",
        "spark.hadoop.fs.s3a.bucket.bucket.secret.key": "for-the-bucket",
        "spark.sql.catalog.own.s3.endpoint": "http://new:9000",
        "spark.sql.catalog.aws.io-impl": "org.apache.iceberg.aws.s3.S3FileIO",
    }
    assert io_properties_from_spark(conf, "h") == {
        "s3.endpoint": "http://old:9000",
        "s3.access-key-id": "a",
        "s3.secret-access-key": "for-the-bucket",
    }
    assert io_properties_from_spark(conf, "own") == {"s3.endpoint": "http://new:9000"}
    assert io_properties_from_spark(conf, "aws") == {}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"sigv4": True, "signing_name": "glue", "signing_region": "eu-west-1"},
            {"rest.auth.type": "sigv4", "rest.signing-name": "glue", "rest.signing-region": "eu-west-1"},
        ),
        ({"gcs": {"project": "p"}}, {"gcs.project-id": "p"}),
        ({"azure": {"account": "a", "sas_token": "sig"}}, {"adls.sas-token.a.dfs.core.windows.net": "sig"}),
        (
            {"oss": {"endpoint": "http://127.0.0.1:2", "access_key_id": "i", "access_key_secret": "s"}},
            {"io-impl": "org.apache.iceberg.aliyun.oss.OSSFileIO", "client.access-key-secret": "s"},
        ),
    ],
)
def test_signing_and_other_clouds_get_icebergs_property_names(options, expected):
    found = only(config.RestCatalog(uri="http://127.0.0.1:1", **options)).catalog_properties()
    assert {key: found.get(key) for key in expected} == expected


def test_a_catalogs_own_keys_are_not_mixed_with_the_role_of_s3a():
    own = {"s3.access-key-id": "id", "s3.secret-access-key": "own-key"}
    conf = {f"spark.sql.catalog.c.{key}": value for key, value in own.items()}
    assert config.io_properties_from_spark(conf | {"spark.hadoop.fs.s3a.assumed.role.arn": "arn:r"}, "c") == own
