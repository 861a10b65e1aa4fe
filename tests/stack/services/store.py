"""MinIO, and the settings that point S3 clients at it."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from pathlib import Path

import boto3
from minio import Minio

from tests.stack.services import software
from tests.stack.services.base import HOST, Service
from tests.stack.services.containers import Spec

REGION = "us-east-1"


def aws_environment(endpoint: str) -> dict[str, str]:
    """Variables that keep every AWS SDK on `endpoint`, with keys that MinIO refuses.

    A client that works under them got its keys from its own settings, not from the default chain.
    """
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ENDPOINT_URL": endpoint,
        **{f"AWS_ENDPOINT_URL_{service}": endpoint for service in ("S3", "GLUE", "DYNAMODB", "STS")},
    }


class MinIO(Service):
    """An S3 store with one bucket."""

    access_key = "stack-access"
    secret_key = "stack-secret-0451"
    bucket = "lake"

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.endpoint = f"http://{HOST}:{self.port}"

    def client(self) -> Minio:
        address = f"{HOST}:{self.port}"
        return Minio(address, access_key=self.access_key, secret_key=self.secret_key, secure=False, region=REGION)

    def objects(self, prefix: str = "") -> list[str]:
        """The names of the bucket's objects under `prefix`."""
        return [o.object_name for o in self.client().list_objects(self.bucket, prefix=prefix, recursive=True)]

    def put_old_object(self, key: str, age: timedelta) -> None:
        """Store a small object that lists as `age` old, through the header that MinIO's mirroring uses."""
        written = (datetime.now(timezone.utc) - age).strftime("%Y-%m-%dT%H:%M:%SZ")
        keys = {"aws_access_key_id": self.access_key, "aws_secret_access_key": self.secret_key}
        s3 = boto3.client("s3", endpoint_url=self.endpoint, region_name=REGION, **keys)
        s3.meta.events.register(
            "before-sign.s3.PutObject", lambda request, **_: request.headers.add_header("X-Minio-Source-Mtime", written)
        )
        s3.put_object(Bucket=self.bucket, Key=key, Body=b"old")

    def iceberg_properties(self) -> dict[str, str]:
        """File access for both Iceberg's S3FileIO and PyIceberg."""
        return {
            "s3.endpoint": self.endpoint,
            "s3.path-style-access": "true",
            "s3.access-key-id": self.access_key,
            "s3.secret-access-key": self.secret_key,
            "client.region": REGION,
        }

    def hadoop_properties(self) -> dict[str, str]:
        return {
            "fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
            "fs.s3a.endpoint": self.endpoint,
            "fs.s3a.endpoint.region": REGION,
            "fs.s3a.path.style.access": "true",
            "fs.s3a.access.key": self.access_key,
            "fs.s3a.secret.key": self.secret_key,
            "fs.s3a.aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        }

    def _settings(self) -> dict[str, str]:
        return {
            "MINIO_ROOT_USER": self.access_key,
            "MINIO_ROOT_PASSWORD": self.secret_key,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }

    def environment(self) -> dict[str, str]:
        return super().environment() | self._settings()

    def command(self) -> list[object]:
        return [software.MINIO.path(), "server", "data", "--address", f"{HOST}:{self.port}", "--certs-dir", "certs"]

    def container(self) -> Spec:
        return Spec("minio/minio:RELEASE.2025-01-20T14-49-07Z", 9000, "server /data", self._settings())

    def probe(self) -> None:
        super().probe()
        self.client().list_buckets()

    def provision(self) -> None:
        if not self.client().bucket_exists(self.bucket):
            self.client().make_bucket(self.bucket)
