"""The types of catalog."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator, model_validator

from spark_ice.common.options import public
from spark_ice.config.catalog_base import BaseCatalog
from spark_ice.config.hive_site import read_hive_site
from spark_ice.config.jdbc import CONNECT_TIMEOUT_SECONDS, JdbcUri, driver_properties
from spark_ice.config.model import HttpUrl, LocalPath, Location, absolute, check_local_path, present, scheme
from spark_ice.config.secrets import remember_secrets
from spark_ice.config.storage import S3

REST_TIMEOUT_SECONDS = 25


@public
class JdbcCatalog(BaseCatalog):
    """A catalog in SQLite, PostgreSQL, MySQL or MariaDB. Its name is stored with its tables."""

    type: Literal["jdbc"] = "jdbc"
    uri: str
    warehouse: Location
    user: str | None = None
    password: str | None = None
    ssl: Literal["disable", "require", "verify-ca", "verify-full"] | None = None
    ssl_ca: LocalPath | None = None

    @field_validator("uri")
    @classmethod
    def _check_uri(cls, uri: str, info: ValidationInfo) -> str:
        if not re.match(r"jdbc:\w+:.", uri) or uri.startswith("jdbc:postgres:"):
            raise ValueError("write a JDBC URI, such as jdbc:postgresql://host:5432/database or jdbc:sqlite:catalog.db")
        parts = JdbcUri.parse(uri)
        if parts.dialect != "sqlite":
            if parts.dialect in ("postgresql", "mariadb") and re.search(r"//[^/?]*@", uri):
                raise ValueError("this driver takes no user:password@ in its URI. Use the keys user and password")
            return uri
        if ":memory:" in uri or parts.options.get("mode") == "memory":
            raise ValueError("each connection would see its own empty in-memory database. Name a file")
        _, mark, query = uri.partition("?")
        path = absolute(re.sub("^/+", "/", parts.database), info).as_posix()
        return f"jdbc:sqlite:{check_local_path(path)}{mark}{query}"

    @model_validator(mode="after")
    def _check_ssl(self) -> JdbcCatalog:
        dialect = self.parts.dialect
        if (self.ssl or self.ssl_ca) and dialect not in ("postgresql", "mysql", "mariadb"):
            raise ValueError("ssl is for PostgreSQL, MySQL and MariaDB. Set other drivers' options under properties")
        if self.ssl_ca and dialect == "mysql":
            raise ValueError(
                "MySQL's driver reads no PEM file. Use a jdbc:mariadb: URI, which also serves MySQL, "
                "or set jdbc.trustCertificateKeyStoreUrl under properties"
            )
        if self.ssl_ca and self.ssl not in ("verify-ca", "verify-full"):
            raise ValueError('ssl_ca is used only to verify the server. Add ssl = "verify-full"')
        return self

    @property
    def parts(self) -> JdbcUri:
        """The URI in force, taken apart."""
        return JdbcUri.parse(self.properties.get("uri", self.uri))

    def _own_properties(self) -> dict[str, str]:
        own = {"user": self.user, "password": self.password, "schema-version": "V1"}
        own |= driver_properties(self.parts, self.ssl, self.ssl_ca)
        return present({"uri": self.uri, **{f"jdbc.{key}": value for key, value in own.items()}})


@public
class HiveCatalog(BaseCatalog):
    """A Hive Metastore. Without `uri`, hive-site.xml supplies it."""

    type: Literal["hive"] = "hive"
    uri: str | None = None
    hive_site: LocalPath | None = None
    hive4: bool = False
    """Fetch the client jars that a Hive 4 metastore needs."""
    kerberos_principal: str | None = None
    """The metastore's own principal, such as hive/_HOST@EXAMPLE.COM."""
    _site: dict[str, str] = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _check_uri(self) -> HiveCatalog:
        if self.hive_site or not self.uri:
            self._site.update(read_hive_site(self.hive_site))
            remember_secrets(self._site)
        if not self.metastore_uri:
            raise ValueError('no hive-site.xml names a metastore. Add uri = "thrift://host:9083", or hive_site')
        if not all(re.fullmatch(r"thrift://\S+:\d+/?", uri.strip()) for uri in self.metastore_uri.split(",")):
            raise ValueError("write the metastore's uri as thrift://host:9083")
        return self

    @property
    def metastore_uri(self) -> str:
        """`uri`, or else the one in hive-site.xml."""
        return self.uri or self._site.get("hive.metastore.uris") or self._site.get("metastore.thrift.uris", "")

    def metastore_settings(self) -> dict[str, str]:
        """What a Hive client needs to reach the metastore. It commits nothing."""
        client = ("hive.metastore.", "metastore.", "iceberg.")
        settings = {key: value for key, value in self._site.items() if key.startswith(client)}
        if self.kerberos_principal:
            settings["hive.metastore.sasl.enabled"] = "true"
            settings["hive.metastore.kerberos.principal"] = self.kerberos_principal
        return settings | {"hive.metastore.uris": self.metastore_uri}

    def _own_properties(self) -> dict[str, str]:
        warehouse = self.warehouse or self._site.get("hive.metastore.warehouse.dir")
        hadoop = {f"hadoop.{key}": value for key, value in self.metastore_settings().items()}
        del hadoop["hadoop.hive.metastore.uris"]
        return present({"uri": self.metastore_uri, "warehouse": warehouse, **hadoop})


class _LockableCatalog(BaseCatalog):
    lock_table: str | None = None
    """A DynamoDB table for commit locks. Iceberg makes it if it is missing."""
    dynamodb_endpoint: HttpUrl | None = None

    def _own_properties(self) -> dict[str, str]:
        manager = "org.apache.iceberg.aws.dynamodb.DynamoDbLockManager" if self.lock_table else None
        return present(
            {"lock-impl": manager, "lock.table": self.lock_table, "dynamodb.endpoint": self.dynamodb_endpoint}
        )


@public
class HadoopCatalog(_LockableCatalog):
    """Tables found by their folders. Unsafe for several writers without a lock, except on HDFS."""

    type: Literal["hadoop"] = "hadoop"
    warehouse: Location

    @property
    def is_unsafe_for_several_writers(self) -> bool:
        """Whether there is neither a lock nor a file system that renames atomically."""
        return not (self.lock_table or "lock-impl" in self.properties or scheme(self.warehouse) in ("hdfs", "viewfs"))

    def _file_io(self) -> None:
        """This catalog lists and renames through Hadoop's file systems, so its files go the same way."""

    def _own_properties(self) -> dict[str, str]:
        plain_s3 = scheme(self.warehouse) in ("s3", "s3n")
        alias = {f"hadoop.fs.{scheme(self.warehouse)}.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem"}
        return super()._own_properties() | (alias if plain_s3 else {})


@public
class GlueCatalog(_LockableCatalog):
    """The AWS Glue Data Catalog. Glue itself is reached with the AWS default chain, or with `s3.role_arn`."""

    type: Literal["glue"] = "glue"
    warehouse: Location
    region: str | None = None
    endpoint: HttpUrl | None = None
    catalog_id: str | None = None

    @model_validator(mode="after")
    def _check_region(self) -> GlueCatalog:
        if self.region and self.s3 and self.s3.region not in (None, self.region):
            raise ValueError("Iceberg uses one region for Glue and S3. Remove region or s3.region")
        return self

    def _s3(self) -> S3:
        s3 = self.s3 or S3()
        return s3.model_copy(update={"region": self.region or s3.region})

    def _own_properties(self) -> dict[str, str]:
        return super()._own_properties() | present({"glue.endpoint": self.endpoint, "glue.id": self.catalog_id})


@public
class RestCatalog(BaseCatalog):
    """An Iceberg REST catalog, with a token, OAuth2 client credentials or SigV4."""

    type: Literal["rest"] = "rest"
    uri: HttpUrl
    warehouse: str | None = None
    """Whatever the server takes: a name or a location."""
    token: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    oauth2_server_uri: HttpUrl | None = None
    scope: str | None = None
    sigv4: bool = False
    signing_name: str | None = None
    signing_region: str | None = None
    vended_credentials: bool = False

    @model_validator(mode="after")
    def _check_auth(self) -> RestCatalog:
        if self.client_id and not self.client_secret:
            raise ValueError("client_id needs client_secret")
        if self.token and self.client_secret:
            raise ValueError("give token or client_secret, not both")
        if (self.signing_name or self.signing_region) and not self.sigv4:
            raise ValueError("signing_name and signing_region need sigv4 = true")
        return self

    @property
    def stores(self) -> list[str]:
        """The object stores in use. Vended credentials and SigV4 imply S3, unless another is named."""
        return super().stores or (["s3"] if self.vended_credentials or self.sigv4 else [])

    def _file_io(self) -> str | None:
        # The server knows best where its tables are, but the default FileIO can't resolve oss://.
        return super()._file_io() if self.oss else None

    def _own_properties(self) -> dict[str, str]:
        credential = ":".join(filter(None, (self.client_id, self.client_secret))) or None
        oauth2 = "oauth2" if credential or self.token else None
        return present(
            {
                "uri": self.uri,
                "rest.auth.type": "sigv4" if self.sigv4 else oauth2,
                "token": self.token,
                "credential": credential,
                "oauth2-server-uri": self.oauth2_server_uri or (f"{self.uri}/v1/oauth/tokens" if credential else None),
                "scope": self.scope,
                # Many servers refuse to exchange a token, and access ends when it lapses. Ask for a new one instead.
                "token-exchange-enabled": False if credential else None,
                "rest.signing-name": self.signing_name,
                "rest.signing-region": self.signing_region
                or ((self._s3() or S3()).effective_region if self.sigv4 else None),
                "header.X-Iceberg-Access-Delegation": "vended-credentials" if self.vended_credentials else None,
                "rest.client.connection-timeout-ms": CONNECT_TIMEOUT_SECONDS * 1000,
                "rest.client.socket-timeout-ms": REST_TIMEOUT_SECONDS * 1000,
            }
        )


@public
class CustomCatalog(BaseCatalog):
    """Any `catalog-impl`. Add its jar under the profile's `jars`."""

    type: Literal["custom"] = "custom"
    impl: str
    uri: str | None = None
    warehouse: str | None = None

    def _own_properties(self) -> dict[str, str]:
        return present({"catalog-impl": self.impl, "uri": self.uri})


Catalog = Annotated[
    JdbcCatalog | HiveCatalog | HadoopCatalog | GlueCatalog | RestCatalog | CustomCatalog, Field(discriminator="type")
]
"""A catalog of any type. In a file, the key `type` says which."""
