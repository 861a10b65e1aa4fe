from __future__ import annotations

import os
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from spark_ice import config
from spark_ice.config import Jars, Profile
from spark_ice.errors import ConfigError, ServiceError
from spark_ice.launch.installed import Platform, find_platform
from spark_ice.launch.jar_plan import plan_jars
from spark_ice.launch.jars import resolve_jars
from tests.config.servers import maven_repository, refusing_proxy

SPARK_41 = Platform(Path("no-spark"), "4.1.4", "2.13", "3.4.2")
SPARK_35 = Platform(Path("no-spark"), "3.5.6", "2.12", "3.3.4")
RUNTIME = "iceberg-spark-runtime-4.1_2.13"
LOCAL = {"h": config.HadoopCatalog(warehouse="/w")}
GLUE = {"g": config.GlueCatalog(warehouse="s3://b/w")}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch) -> Path:
    monkeypatch.setenv("SPARK_ICE_CACHE", str(tmp_path / "my cache (1)"))
    return tmp_path / "my cache (1)"


def jar(path: str | Path) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("name", Path(path).name)
    return Path(path).absolute()


def publish(coordinate: str, *dependencies: str) -> None:
    def xml(each: str) -> str:
        return "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format(*each.split(":"))

    group, name, version = coordinate.split(":")
    file = jar(Path("repository", *group.split("."), name, version, f"{name}-{version}.jar"))
    needs = "".join(f"<dependency>{xml(each)}</dependency>" for each in dependencies)
    file.with_suffix(".pom").write_text(f"<project>{xml(coordinate)}<dependencies>{needs}</dependencies></project>")


def planned(catalogs, platform=SPARK_41, **options) -> list[str]:
    return [f"{each.name}:{each.version}" for each in plan_jars(Profile(catalogs=catalogs, **options), platform)]


def test_the_runtime_and_the_connectors_follow_the_installed_spark():
    assert planned(LOCAL) == [f"{RUNTIME}:1.12.0"]
    found = planned(LOCAL, SPARK_35, kafka=True, avro=True)
    assert found[0] == "iceberg-spark-runtime-3.5_2.12:1.12.0"
    assert {"spark-sql-kafka-0-10_2.12:3.5.6", "spark-avro_2.12:3.5.6"} <= set(found)


@pytest.mark.parametrize(
    ("catalog", "expected"),
    [
        (GLUE["g"], "iceberg-aws-bundle:1.11.0"),
        (config.RestCatalog(uri="http://h", vended_credentials=True), "iceberg-aws-bundle:1.11.0"),
        (config.HiveCatalog(uri="thrift://h:1", warehouse="s3://b/w"), "iceberg-aws-bundle:1.11.0"),
        (config.HiveCatalog(uri="thrift://h:1", warehouse="gs://b/w"), "iceberg-gcp-bundle:1.11.0"),
        (config.HiveCatalog(uri="thrift://h:1", warehouse="abfss://c@a/w"), "iceberg-azure-bundle:1.11.0"),
        (config.HiveCatalog(uri="thrift://h:1", warehouse="oss://b/w"), "aliyun-sdk-oss:3.18.3"),
        (config.HiveCatalog(uri="thrift://h:1", hive4=True), "hive-standalone-metastore-common:4.0.1"),
        (config.HadoopCatalog(warehouse="s3a://b/w"), "hadoop-aws:3.4.2"),
    ],
)
def test_a_catalog_brings_its_jars_at_the_same_iceberg_version(catalog, expected):
    assert expected in planned({"c": catalog}, jars=Jars(iceberg_version="1.11.0"))


@pytest.mark.parametrize("platform", [SPARK_35, SPARK_41])
def test_s3a_comes_without_the_whole_sdk_even_when_asked_for_by_name(platform):
    jars = Jars(packages=[f"org.apache.hadoop:hadoop-aws:{platform.hadoop}"])
    plan = plan_jars(Profile(catalogs={"h": config.HadoopCatalog(warehouse="s3a://b/w")}, jars=jars), platform)
    assert not [each for each in plan if each.transitive or each.name in ("bundle", "aws-java-sdk-bundle")]


@pytest.mark.parametrize("wrong", ["iceberg-spark-runtime-3.5_2.13", "iceberg-spark-runtime-4.1_2.12"])
@pytest.mark.parametrize("way", ["files", "folder", "packages", "spark.jars", "spark.jars.packages"])
def test_a_runtime_for_another_spark_or_scala_is_refused_with_the_right_name(wrong, way):
    file, coordinate = jar(f"lib/{wrong}-1.12.0.jar"), f"org.apache.iceberg:{wrong}:1.12.0"
    value = {"files": [file], "folder": "lib", "packages": [coordinate], "spark.jars": str(file)}.get(way, coordinate)
    profile = Profile(catalogs=LOCAL, **{"spark" if "." in way else "jars": {way: value}})
    with pytest.raises(ConfigError, match=f"Replace it with org.apache.iceberg:{RUNTIME}:1.12.0"):
        resolve_jars(profile, SPARK_41)


def test_a_folder_of_jars_is_enough_and_what_it_lacks_is_named(cache):
    runtime = jar(f"lib/org.apache.iceberg_{RUNTIME}-1.11.0.jar")
    jar("lib/iceberg-spark-runtime-3.5_2.12-1.11.0.jar")
    jar("lib/iceberg-aws-bundle-1.10.0.jar")
    profile = Profile(catalogs=GLUE, jars=Jars(folder="lib"))
    with pytest.raises(ConfigError, match="lacks org.apache.iceberg:iceberg-aws-bundle:1.11.0"):
        resolve_jars(profile, SPARK_41)
    bundle = jar("lib/iceberg-aws-bundle-1.11.0.jar")
    assert resolve_jars(profile, SPARK_41) == [runtime, bundle]
    assert not cache.exists()


def test_jars_that_spark_already_has_are_not_added():
    jar(f"spark/jars/{RUNTIME}-1.11.0.jar")
    jar("spark/jars/sqlite-jdbc-3.45.0.0.jar")
    assert resolve_jars(Profile.embedded("lake"), Platform(Path("spark"), "4.1.4", "2.13", "3.4.2")) == []


@pytest.mark.process
def test_a_private_repository_serves_two_starts_at_once_and_then_is_not_needed(cache, monkeypatch):
    runtime = find_platform().runtime
    publish(f"org.apache.iceberg:{runtime}:1.12.0", "com.example:bloat:1.0")
    publish("com.example:plugin:1.0", "com.example:helper:2.0", "org.slf4j:slf4j-api:1.7.0")
    publish("com.example:helper:2.0")
    with maven_repository(Path("repository").absolute(), "me:p<a&ss") as url:
        jars = {"repository": url, "repository_user": "me", "packages": ["com.example:plugin:1.0"]}
        with pytest.raises(ConfigError, match=f"did not deliver org.apache.iceberg:{runtime}.*repository_password"):
            resolve_jars(Profile(catalogs=LOCAL, jars=Jars(repository_password="wrong", **jars)))
        profile = Profile(catalogs=LOCAL, jars=Jars(repository_password="p<a&ss", **jars))
        with ThreadPoolExecutor() as pool:
            first, second = pool.map(resolve_jars, [profile, profile])
    assert first == second
    assert [path.name for path in first] == [f"{runtime}-1.12.0.jar", "helper-2.0.jar", "plugin-1.0.jar"]
    assert [path.name for path in cache.iterdir()] == ["jars"]

    monkeypatch.setenv("JAVA_HOME", "nowhere")
    assert resolve_jars(profile) == first
    first[0].write_bytes(first[0].read_bytes()[:20])
    with pytest.raises(ServiceError, match="could not be downloaded"):  # A damaged jar is fetched again.
        resolve_jars(profile)


def test_an_unreachable_repository_names_the_options_for_a_closed_network(closed_port, silent_port):
    for port in (closed_port, silent_port):
        with pytest.raises(ServiceError, match="can't be reached.*jars.folder"):
            resolve_jars(Profile(catalogs=LOCAL, jars=Jars(repository=f"http://127.0.0.1:{port}")))


@pytest.mark.process
def test_only_maven_central_is_asked_even_for_what_it_does_not_deliver(monkeypatch):
    asked: set[str] = set()
    with refusing_proxy(asked) as proxy:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("https_proxy", proxy)
        with pytest.raises(ServiceError, match="Maven Central can't be reached.*jars.folder"):
            resolve_jars(Profile(catalogs=LOCAL))
    assert len(asked) == 1 and ".maven." in asked.pop()
