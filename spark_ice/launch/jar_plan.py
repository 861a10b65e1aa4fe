"""Which jars a profile needs on a given Spark. Pure: nothing is looked up."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from spark_ice.config import Catalog, HiveCatalog, JdbcCatalog, Profile
from spark_ice.launch.installed import Platform
from spark_ice.launch.preflight import SPARK_CATALOG_CLASS

# The AWS SDK inside each iceberg-aws-bundle. S3A's two extra modules must match it.
_AWS_SDK = {"1.10": "2.33.0", "1.11": "2.44.4", "1.12": "2.54.17"}
_AWS_SDK_V1 = "1.12.262"
_HIVE_4 = "4.0.1"


@dataclass(frozen=True)
class Artifact:
    """A Maven artifact. `marker` is a class by which a running JVM shows that it has the jar."""

    group: str
    name: str
    version: str
    marker: str = ""
    transitive: bool = False
    exact: bool = False
    """No other version will do."""
    classifier: str = ""

    @classmethod
    def of(cls, coordinate: str, marker: str = "", *, transitive: bool = False, exact: bool = False) -> Artifact:
        group, name, version, *classifier = coordinate.split(":")
        return cls(group, name, version, marker, transitive, exact, "".join(classifier))

    @property
    def file_name(self) -> str:
        return "-".join(filter(None, (self.name, self.version, self.classifier))) + ".jar"

    def __str__(self) -> str:
        return ":".join(filter(None, (self.group, self.name, self.version, self.classifier)))


JDBC_DRIVERS = {
    "sqlite": Artifact.of("org.xerial:sqlite-jdbc:3.50.3.0", "org.sqlite.JDBC"),
    "postgresql": Artifact.of("org.postgresql:postgresql:42.7.15", "org.postgresql.Driver"),
    "mariadb": Artifact.of("org.mariadb.jdbc:mariadb-java-client:3.5.11", "org.mariadb.jdbc.Driver"),
    "mysql": Artifact.of("com.mysql:mysql-connector-j:9.7.0", "com.mysql.cj.jdbc.Driver"),
}
_BUNDLES = {
    "s3": ("aws", "software.amazon.awssdk.services.s3.S3Client"),
    "gcs": ("gcp", "com.google.cloud.storage.Storage"),
    "azure": ("azure", "com.azure.storage.file.datalake.DataLakeFileClient"),
}


def plan_jars(profile: Profile, platform: Platform, iceberg: str | None = None) -> list[Artifact]:
    """The artifacts in classpath order. One of the profile's own packages replaces the kit's of the same name."""
    own = {
        (each.group, each.name): each
        for each in (Artifact.of(p, transitive=True, exact=True) for p in profile.jars.packages)
    }
    runtime = own.get(("org.apache.iceberg", platform.runtime))
    iceberg = iceberg or (runtime.version if runtime else profile.jars.iceberg_version)
    needed = [Artifact.of(f"org.apache.iceberg:{platform.runtime}:{iceberg}", SPARK_CATALOG_CLASS, exact=True)]
    for name, catalog in profile.catalogs.items():
        needed += _for_catalog(catalog, profile.catalog_properties(name), platform, iceberg)
    needed += _connectors(profile, platform)
    planned = {(each.group, each.name): each for each in needed}
    for key, package in own.items():
        planned[key] = Artifact.of(str(package), planned[key].marker, exact=True) if key in planned else package
    return list(planned.values())


def _for_catalog(catalog: Catalog, properties: dict[str, str], platform: Platform, iceberg: str) -> Iterator[Artifact]:
    if isinstance(catalog, JdbcCatalog) and catalog.parts.dialect in JDBC_DRIVERS:
        yield JDBC_DRIVERS[catalog.parts.dialect]
    if isinstance(catalog, HiveCatalog) and catalog.hive4:
        marker = "org.apache.hadoop.hive.metastore.conf.MetastoreConf"
        yield Artifact.of(f"org.apache.hive:hive-standalone-metastore-common:{_HIVE_4}", marker, exact=True)
        yield Artifact.of(f"org.apache.hive:hive-storage-api:{_HIVE_4}", exact=True)
    through_hadoop = "HadoopFileIO" in properties.get("io-impl", "")
    by_hadoop = catalog.stores if through_hadoop or catalog.type == "hadoop" else []
    native = [] if by_hadoop and (through_hadoop or "io-impl" not in properties) else catalog.stores
    uses_aws = catalog.type == "glue" or any("org.apache.iceberg.aws." in value for value in properties.values())
    uses_aws = uses_aws or properties.get("rest.auth.type") == "sigv4"
    for store in [*native, *["s3"] * uses_aws]:
        yield _native(store, iceberg)
    for store in [*by_hadoop, *["s3"] * bool(catalog.s3 and catalog.s3.s3a)]:
        yield from _hadoop_file_system(store, platform, iceberg)


def _native(store: str, iceberg: str) -> Artifact:
    if store == "oss":
        return Artifact.of("com.aliyun.oss:aliyun-sdk-oss:3.18.3", "com.aliyun.oss.OSS", transitive=True)
    cloud, marker = _BUNDLES[store]
    return Artifact.of(f"org.apache.iceberg:iceberg-{cloud}-bundle:{iceberg}", marker, exact=True)


def _hadoop_file_system(store: str, platform: Platform, iceberg: str) -> Iterator[Artifact]:
    package, hadoop = "org.apache.hadoop", platform.hadoop
    if store == "gcs":
        marker = "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem"
        yield Artifact.of("com.google.cloud.bigdataoss:gcs-connector:3.0.4:shaded", marker)
    elif store == "azure":
        marker = f"{package}.fs.azurebfs.AzureBlobFileSystem"
        yield Artifact.of(f"{package}:hadoop-azure:{hadoop}", marker, transitive=True)
    elif store == "oss":
        marker = f"{package}.fs.aliyun.oss.AliyunOSSFileSystem"
        yield Artifact.of(f"{package}:hadoop-aliyun:{hadoop}", marker, transitive=True)
    else:
        # hadoop-aws depends on the whole SDK, some 600 MB. These modules are all that it uses.
        yield Artifact.of(f"{package}:hadoop-aws:{hadoop}", f"{package}.fs.s3a.S3AFileSystem", exact=True)
        if platform.sdk_v1:
            modules = ("aws-java-sdk-core", "aws-java-sdk-s3", "aws-java-sdk-sts", "aws-java-sdk-kms")
            modules_and_more = (*modules, "aws-java-sdk-dynamodb", "jmespath-java")
            yield from (Artifact.of(f"com.amazonaws:{module}:{_AWS_SDK_V1}") for module in modules_and_more)
        else:
            sdk = _AWS_SDK.get(".".join(iceberg.split(".")[:2]), _AWS_SDK["1.12"])
            yield _native("s3", iceberg)
            yield from (
                Artifact.of(f"software.amazon.awssdk:{m}:{sdk}") for m in ("s3-transfer-manager", "apache-client")
            )


def _connectors(profile: Profile, platform: Platform) -> Iterator[Artifact]:
    suffix = f"_{platform.scala}:{platform.spark}"
    if profile.kafka:
        clients, pool = ("3.4.1", "2.11.1") if platform.spark.startswith("3.") else ("3.9.1", "2.12.1")
        marker = "org.apache.spark.sql.kafka010.KafkaSourceProvider"
        yield Artifact.of(f"org.apache.spark:spark-sql-kafka-0-10{suffix}", marker)
        yield Artifact.of(f"org.apache.spark:spark-token-provider-kafka-0-10{suffix}")
        yield Artifact.of(
            f"org.apache.kafka:kafka-clients:{clients}", "org.apache.kafka.clients.consumer.KafkaConsumer"
        )
        yield Artifact.of(f"org.apache.commons:commons-pool2:{pool}")
    if profile.avro:
        yield Artifact.of(f"org.apache.spark:spark-avro{suffix}", "org.apache.spark.sql.avro.AvroDataToCatalyst")
