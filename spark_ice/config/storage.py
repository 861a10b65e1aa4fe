"""The object stores, each with its settings for Iceberg's own FileIO and for Hadoop's file system."""

from __future__ import annotations

import os

from pydantic import model_validator

from spark_ice.common.options import public
from spark_ice.config.model import HttpUrl, Settings, present


@public
class S3(Settings):
    """S3 or a compatible store. Without keys, the AWS default credential chain applies."""

    endpoint: HttpUrl | None = None
    region: str | None = None
    access_key_id: str | None = None
    secret_access_key: str | None = None
    session_token: str | None = None
    path_style: bool | None = None
    """By default, on with an `endpoint` and off without."""
    role_arn: str | None = None
    role_session_name: str | None = None
    external_id: str | None = None
    kms_key: str | None = None
    s3a: bool = False
    """Also fetch Hadoop's S3A, so that Spark can read plain files from the store. A Hadoop catalog always has it."""

    @model_validator(mode="after")
    def _check(self) -> S3:
        if bool(self.access_key_id) != bool(self.secret_access_key) or (self.session_token and not self.access_key_id):
            raise ValueError("give both access_key_id and secret_access_key, or neither to use the AWS default chain")
        if self.role_arn and self.access_key_id:
            raise ValueError("Iceberg assumes role_arn through the AWS default chain and ignores keys. Remove the keys")
        if (self.external_id or self.role_session_name) and not self.role_arn:
            raise ValueError("external_id and role_session_name belong to a role. Add role_arn")
        return self

    @property
    def effective_region(self) -> str | None:
        """`region`, else the environment's, else us-east-1 for a store with an `endpoint`."""
        # The SDK insists on a region even for a store that has none. It doesn't read AWS_DEFAULT_REGION itself.
        ambient = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return self.region or ambient or ("us-east-1" if self.endpoint else None)

    @property
    def _path_style(self) -> bool | None:
        return True if self.path_style is None and self.endpoint else self.path_style

    def iceberg_properties(self) -> dict[str, str]:
        """The settings of Iceberg's own FileIO. It commits nothing."""
        role = {
            "client.factory": "org.apache.iceberg.aws.AssumeRoleAwsClientFactory",
            "client.assume-role.arn": self.role_arn,
            "client.assume-role.region": self.effective_region,
            "client.assume-role.session-name": self.role_session_name,
            "client.assume-role.external-id": self.external_id,
        }
        return present(
            {
                "s3.endpoint": self.endpoint,
                "s3.path-style-access": self._path_style,
                "s3.access-key-id": self.access_key_id or None,
                "s3.secret-access-key": self.secret_access_key or None,
                "s3.session-token": self.session_token or None,
                "client.region": self.effective_region,
                **({"s3.sse.type": "kms", "s3.sse.key": self.kms_key} if self.kms_key else {}),
                **(role if self.role_arn else {}),
            }
        )

    def hadoop_properties(self, *, sdk_v1: bool = False) -> dict[str, str]:
        """S3A's settings. Hadoop before 3.4 uses version 1 of the AWS SDK. It commits nothing."""
        provider = "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
        if self.access_key_id:
            provider = (
                f"org.apache.hadoop.fs.s3a.{'Temporary' if self.session_token else 'Simple'}AWSCredentialsProvider"
            )
        elif sdk_v1:
            provider = "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"
        role = {
            "aws.credentials.provider": "org.apache.hadoop.fs.s3a.auth.AssumedRoleCredentialProvider",
            "assumed.role.credentials.provider": provider,
            "assumed.role.arn": self.role_arn,
            "assumed.role.session.name": self.role_session_name,
            "assumed.role.external.id": self.external_id,
        }
        settings = {
            "endpoint": self.endpoint,
            "endpoint.region": self.effective_region,
            "path.style.access": self._path_style,
            "connection.ssl.enabled": self.endpoint.startswith("https") if self.endpoint else None,
            "access.key": self.access_key_id or None,
            "secret.key": self.secret_access_key or None,
            "session.token": self.session_token or None,
            "aws.credentials.provider": provider,
            # S3A multiplies its own retries by the SDK's, and by default tries a dead store for many minutes.
            "attempts.maximum": 3,
            "retry.limit": 3,
            **({"encryption.algorithm": "SSE-KMS", "encryption.key": self.kms_key} if self.kms_key else {}),
            **(role if self.role_arn else {}),
        }
        return present({f"fs.s3a.{key}": value for key, value in settings.items()})


@public
class Gcs(Settings):
    """Google Cloud Storage. Without a token, Application Default Credentials apply."""

    project: str | None = None
    endpoint: HttpUrl | None = None
    token: str | None = None

    def iceberg_properties(self) -> dict[str, str]:
        """The settings of Iceberg's own FileIO. It commits nothing."""
        return present(
            {"gcs.project-id": self.project, "gcs.service.host": self.endpoint, "gcs.oauth2.token": self.token}
        )

    def hadoop_properties(self) -> dict[str, str]:
        """The settings of Hadoop's file system. It commits nothing."""
        return present(
            {
                "fs.gs.impl": "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem",
                "fs.gs.auth.type": "APPLICATION_DEFAULT",
                "fs.gs.project.id": self.project,
                "fs.gs.storage.root.url": self.endpoint,
            }
        )


@public
class Azure(Settings):
    """Azure Data Lake Storage Gen2. Without a key or a token, Azure's default credentials apply."""

    account: str
    account_key: str | None = None
    sas_token: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Azure:
        if self.account_key and self.sas_token:
            raise ValueError("give account_key or sas_token, not both")
        return self

    @property
    def _host(self) -> str:
        return f"{self.account}.dfs.core.windows.net"

    def iceberg_properties(self) -> dict[str, str]:
        """The settings of Iceberg's own FileIO. It commits nothing."""
        return present(
            {
                "adls.auth.shared-key.account.name": self.account if self.account_key else None,
                "adls.auth.shared-key.account.key": self.account_key,
                f"adls.sas-token.{self._host}": self.sas_token,
            }
        )

    def hadoop_properties(self) -> dict[str, str]:
        """The settings of Hadoop's file system. It commits nothing."""
        return present(
            {
                f"fs.azure.account.key.{self._host}": self.account_key,
                f"fs.azure.account.auth.type.{self._host}": "SAS" if self.sas_token else None,
                f"fs.azure.sas.fixed.token.{self._host}": self.sas_token,
            }
        )


@public
class Oss(Settings):
    """Aliyun Object Storage Service."""

    endpoint: HttpUrl
    access_key_id: str
    access_key_secret: str
    security_token: str | None = None

    def iceberg_properties(self) -> dict[str, str]:
        """The settings of Iceberg's own FileIO. It commits nothing."""
        return present(
            {
                "oss.endpoint": self.endpoint,
                "client.access-key-id": self.access_key_id,
                "client.access-key-secret": self.access_key_secret,
                "client.security-token": self.security_token,
            }
        )

    def hadoop_properties(self) -> dict[str, str]:
        """The settings of Hadoop's file system. It commits nothing."""
        return present(
            {
                "fs.oss.impl": "org.apache.hadoop.fs.aliyun.oss.AliyunOSSFileSystem",
                "fs.oss.endpoint": self.endpoint,
                "fs.oss.accessKeyId": self.access_key_id,
                "fs.oss.accessKeySecret": self.access_key_secret,
                "fs.oss.securityToken": self.security_token,
            }
        )
