from __future__ import annotations

import pytest

from spark_ice.errors import ConfigError, ServiceError
from spark_ice.launch.setup_errors import explain_failure, remember_secrets

S3 = "software.amazon.awssdk.services.s3.model.S3Exception: "
SDK = "software.amazon.awssdk.core.exception.SdkClientException: "
REFUSED = "\njava.net.ConnectException: Connection refused"


@pytest.mark.parametrize(
    ("chain", "kind", "advice"),
    [
        (
            "org.apache.thrift.TApplicationException: Invalid method name: 'get_table'",
            ConfigError,
            "Hive 4.*hive4 = true",
        ),
        (
            "org.postgresql.util.PSQLException: An I/O error occurred while sending to the backend.",
            ServiceError,
            "dropped the connection",
        ),
        ("java.lang.UnsupportedClassVersionError: org/apache/iceberg/X", ConfigError, "Java 17"),
        (
            "java.lang.IncompatibleClassChangeError: class org.apache.iceberg.spark.source.SparkView",
            ConfigError,
            "not fit",
        ),
        (
            "org.apache.spark.SparkException: Cannot find catalog plugin class for catalog 'c'",
            ConfigError,
            "running JVM",
        ),
        (
            "java.lang.IllegalArgumentException: Cannot initialize Catalog implementation GlueCatalog: Cannot find "
            "constructor for interface org.apache.iceberg.catalog.Catalog\n\tMissing org.apache.iceberg.aws.glue."
            "GlueCatalog [java.lang.NoClassDefFoundError: software/amazon/awssdk/services/glue/model/Table]",
            ConfigError,
            "iceberg-aws-bundle",
        ),
        ("java.lang.ClassNotFoundException: com.example.Catalog", ConfigError, "jars.packages"),
        ("java.sql.SQLException: No suitable driver found for jdbc:postgresql://h/d", ConfigError, "JDBC driver"),
        (
            'org.apache.hadoop.fs.UnsupportedFileSystemException: No FileSystem for scheme "s3"',
            ConfigError,
            "s3a = true",
        ),
        (
            "MetaException: java.lang.ClassNotFoundException: Class S3AFileSystem not found",
            ConfigError,
            "metastore itself",
        ),
        (SDK + "Unable to load region from any of the providers in the chain", ConfigError, "No AWS region"),
        (
            S3 + "The bucket must be addressed using the specified endpoint (Status Code: 301)",
            ConfigError,
            "another region",
        ),
        (
            S3 + "The request signature we calculated does not match (Status Code: 403)",
            ServiceError,
            "refused the cred",
        ),
        (SDK + "Unable to load credentials from any of the providers", ConfigError, "No AWS credentials"),
        (SDK + "Unable to execute HTTP request\njava.net.UnknownHostException: b.minio", ServiceError, "path_style"),
        (
            'org.postgresql.util.PSQLException: FATAL: password authentication failed for user "u"',
            ServiceError,
            "login",
        ),
        ("org.postgresql.util.PSQLException: The connection attempt failed." + REFUSED, ServiceError, "database can't"),
        ("RuntimeMetaException: Failed to connect to Hive Metastore" + REFUSED, ServiceError, "Hive Metastore can't"),
        (
            "org.apache.iceberg.exceptions.RESTException: Error while processing GET" + REFUSED,
            ServiceError,
            "REST catalog",
        ),
    ],
)
def test_a_known_failure_becomes_advice_with_its_cause(chain, kind, advice):
    error = explain_failure(f"org.apache.spark.SparkException: Job aborted\n{chain}")
    with pytest.raises(kind, match=advice) as caught:
        raise error
    assert "\nCause: " in str(caught.value)
    assert "Job aborted" not in str(caught.value)


@pytest.mark.parametrize(
    "chain",
    [
        "org.apache.spark.sql.AnalysisException: [TABLE_OR_VIEW_NOT_FOUND] The table cannot be found",
        "org.apache.spark.SparkNumberFormatException: [CAST_INVALID_INPUT] The value 'NoSuchBucket' is malformed",
        "org.apache.iceberg.exceptions.CommitStateUnknownException: RESTException: no answer" + REFUSED,
        "org.apache.spark.shuffle.FetchFailedException: an executor is gone" + REFUSED,
        "java.nio.file.AccessDeniedException: /data/file",
    ],
)
def test_other_failures_are_left_alone(chain):
    assert explain_failure(chain) is None


def test_an_explanation_has_no_secret():
    remember_secrets({"jdbc.password": "hunter-22"})
    message = str(explain_failure("SQLException: No suitable driver for jdbc:x://u:other@h?password=third hunter-22"))
    assert not [secret for secret in ("hunter-22", "other", "third") if secret in message]
