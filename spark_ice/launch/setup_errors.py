"""Turns the JVM's common failures of set-up into one clear error each."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from spark_ice.config.secrets import redact, remember_secrets
from spark_ice.errors import ConfigError, ServiceError, SparkIceError

__all__ = ["explain_failure", "failure_as_error", "redact", "remember_secrets"]


@dataclass(frozen=True)
class _Rule:
    """Applies when a line matches `pattern` and, if given, the whole chain matches `context`."""

    pattern: str
    kind: type[SparkIceError]
    advice: str
    context: str = ""


_NO_CLASS = r"(?:ClassNotFoundException|NoClassDefFoundError|Cannot find constructor|Missing ).*"
_NETWORK = (
    r"(?:Connect|UnknownHost|NoRouteToHost|HttpHostConnect|ConnectTimeout|SocketTimeout)Exception"
    r"|[Cc]onnect(?:ion attempt)? timed out|Connection refused"
)
_SUBMIT = "Connect with a profile that has it, or give spark-submit the flags from `spark-ice conf --format submit`."
_AWS = r"awssdk|amazonaws|hadoop\.fs\.s3a"

# The first match wins, so the particular comes before the general.
_RULES = (
    _Rule(
        r"Invalid method name: '(?:get_table|get_table_objects_by_name)'",
        ConfigError,
        "The metastore is Hive 4, which no longer answers the Hive 2.3 client that Spark ships. Set hive4 = true on "
        "the catalog to use Hive 4's client jars, or use the metastore's Iceberg REST endpoint, or a Hive 3 metastore.",
    ),
    _Rule(
        r"UnsupportedClassVersionError",
        ConfigError,
        "This Java is too old for Iceberg. Run the driver and the executors on Java 17 or 21 (see JAVA_HOME).",
    ),
    _Rule(r"getSubject is (?:not )?supported", ConfigError, "This Java is too new for Hadoop. Use Java 17 or 21."),
    _Rule(
        rf"(?:IncompatibleClassChange|NoSuchMethod|AbstractMethod|NoSuchField)Error.*(?:spark|scala)|{_NO_CLASS}scala[./]",
        ConfigError,
        "A jar does not fit this Spark. The name of iceberg-spark-runtime must end in this Spark's and Scala's "
        "versions; `spark-ice doctor` names the right one.",
    ),
    _Rule(
        rf"{_NO_CLASS}(?:S3AFileSystem)|No FileSystem for scheme:? \"?s3",
        ConfigError,
        "The metastore itself can't reach S3. Give the Hive Metastore server hadoop-aws and the fs.s3a settings.",
        context=r"MetaException",
    ),
    _Rule(
        rf"{_NO_CLASS}(?:S3AFileSystem|awssdk[./]transfer|com[./]amazonaws)|No FileSystem for scheme:? \"?s3",
        ConfigError,
        "Hadoop has no file system for this S3 path. For a table, add an s3 section to its catalog in the profile. "
        "For plain files, also set s3a = true there, and write the path as s3a://.",
    ),
    _Rule(
        rf"{_NO_CLASS}software[./]amazon[./]awssdk",
        ConfigError,
        f"The AWS SDK is missing: Glue and S3FileIO need iceberg-aws-bundle, at Iceberg's own version. {_SUBMIT}",
    ),
    _Rule(r"No suitable driver", ConfigError, f"The catalog's JDBC driver is not on the driver's classpath. {_SUBMIT}"),
    _Rule(
        rf"Cannot find catalog plugin class|{_NO_CLASS}org[./]apache[./]iceberg[./]spark",
        ConfigError,
        f"The catalog's class is not on Spark's classpath, and jars cannot be added to a running JVM. {_SUBMIT}",
    ),
    _Rule(
        r"Failed to find (?:the )?data source: kafka",
        ConfigError,
        "Spark's Kafka connector is missing. Set kafka = true in the profile, and start a new process.",
    ),
    _Rule(
        r"Failed to find (?:the )?data source: avro|AVRO_NOT_LOADED",
        ConfigError,
        "Spark's Avro connector is missing. Set avro = true in the profile, and start a new process.",
    ),
    _Rule(
        r"No FileSystem for scheme",
        ConfigError,
        "Hadoop has no file system for this path. Check its scheme, and the catalog's storage in the profile.",
    ),
    _Rule(
        r"(?:ClassNotFoundException|NoClassDefFoundError): (?!Could not initialize|\S+\.DefaultSource|\S+Codec\b)",
        ConfigError,
        "A class is missing. Check its name, and add its jar under jars.packages or jars.files in the profile.",
    ),
    _Rule(
        r"Unable to load region|Unable to find a region",
        ConfigError,
        "No AWS region is set. Set region in the catalog's s3 section; executors don't see the driver's AWS_REGION.",
    ),
    _Rule(
        r"PermanentRedirect|AuthorizationHeaderMalformed|authorization header is malformed|IllegalLocationConstraint"
        r"|must be addressed using the specified endpoint|AWSRedirectException|Status Code: 301",
        ConfigError,
        "The bucket is in another region than the client. Set region in the catalog's s3 section to the bucket's.",
    ),
    _Rule(
        r"Unable to load (?:AWS )?credentials|NoAuthWithAWSException|No AWS Credentials provided",
        ConfigError,
        "No AWS credentials were found. Set access_key_id and secret_access_key in the catalog's s3 section, or give "
        "the driver and the executors a role or the AWS_* variables.",
    ),
    _Rule(
        r"InvalidAccessKeyId|SignatureDoesNotMatch|ExpiredToken|Access Key Id you provided|signature we calculated"
        r"|security token included in the request|provided token has expired|Status Code: 403|AccessDenied",
        ServiceError,
        "AWS or the S3 store refused the credentials. Check the keys, that they have not expired, and their rights.",
        context=_AWS,
    ),
    _Rule(
        r"NoSuchBucket|specified bucket does not exist|UnknownStoreException",
        ConfigError,
        "The bucket does not exist. Create it, or correct the catalog's warehouse and s3.endpoint.",
    ),
    _Rule(
        r"password authentication failed|Access denied for user|no password was provided|no pg_hba\.conf entry"
        r"|role \".*\" does not exist",
        ServiceError,
        "The database refused the login. Check the catalog's user, password and ssl.",
        context=r"SQL\w*Exception",
    ),
    _Rule(
        r"FATAL: database \".*\" does not exist|SQL\w*Exception.*Unknown database",
        ConfigError,
        "The database does not exist. Create it, or correct the catalog's uri.",
    ),
    _Rule(
        r"iceberg\.exceptions\.(?:NotAuthorized|Forbidden)Exception|invalid_client|unauthorized_client",
        ServiceError,
        "The REST catalog refused the request. Check the catalog's token or client_secret, and its rights.",
    ),
    _Rule(
        r"GSS initiate failed|Failed to find any Kerberos tgt",
        ServiceError,
        "Kerberos refused the login. Run kinit, or set spark.kerberos.keytab and spark.kerberos.principal.",
    ),
    _Rule(
        r"PKIX path (?:building|validation) failed",
        ServiceError,
        "Java does not trust the server's certificate. Add its authority to Java's trust store (JDBC: ssl_ca).",
    ),
    _Rule(
        r"Failed to connect to Hive Metastore|Could not connect to meta ?store",
        ServiceError,
        "The Hive Metastore can't be reached. Check that it is running, and the catalog's uri.",
    ),
    _Rule(
        rf"{_NETWORK}|Communications link failure|Connection to \S+ refused|Socket fail to connect"
        r"|The connection attempt failed|An I/O error occurred while sending|[Cc]onnection (?:has been|is) closed"
        r"|the database system is (?:starting up|shutting down|in recovery|not yet accepting)|terminating connection"
        r"|SQL(?:Non)?TransientConnectionException",
        ServiceError,
        "The database can't be reached, or dropped the connection. Check that it is running, and the catalog's uri.",
        context=r"SQL\w*Exception|CommunicationsException",
    ),
    _Rule(
        rf"{_NETWORK}|Unable to execute HTTP request",
        ServiceError,
        "The S3 or AWS endpoint can't be reached. Check the catalog's endpoint and region. If the host name begins "
        "with the bucket's, set path_style = true in its s3 section.",
        context=_AWS,
    ),
    _Rule(
        _NETWORK,
        ServiceError,
        "The REST catalog can't be reached, or did not answer. Check that it is running, and the catalog's uri.",
        context=r"RESTException",
    ),
)
# These quote users' data and SQL, which may say anything. An unknown commit must never pass for a plain outage.
_NOT_SET_UP = re.compile(
    r"CommitStateUnknownException|ParseException|\[(?:CAST_INVALID_INPUT|USER_RAISED_EXCEPTION|UNRESOLVED_COLUMN)"
    r"|PythonException|NumberFormatException"
)


def explain_failure(text: str) -> SparkIceError | None:
    """The error to raise for a JVM exception chain, given as lines of `class: message`; None if it is not known.

    The error has no secrets. The caller chains the cause.
    """
    if _NOT_SET_UP.search(text):
        return None
    lines = [line.strip() for line in reversed(text.splitlines()) if not re.match(r"\s+at ", line)]
    for rule in _RULES:
        evidence = next((line for line in lines if re.search(rule.pattern, line)), None)
        if evidence and re.search(rule.context, text):
            return rule.kind(f"{rule.advice}\nCause: {redact(evidence)[:500]}")
    return None


def failure_as_error(failure: Exception) -> SparkIceError:
    """A JVM exception that was met while setting up, as the kit's error: explained if it is known."""
    cause: Any = getattr(failure, "java_exception", None) or getattr(failure, "_origin", None)
    chain: list[str] = []
    while cause is not None and len(chain) < 10:
        chain.append(cause.toString())
        cause = cause.getCause()
    text = "\n".join(chain) or str(failure)
    return explain_failure(text) or ServiceError(redact(text)[:1000])
