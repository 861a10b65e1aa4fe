"""Assumes a profile's AWS role for the code that runs without a JVM.

Arrow's S3 client has a `role_arn` of its own, but Glue and SigV4 need the role's keys too.
"""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Mapping

from spark_ice.errors import ConfigError, ServiceError

KEY_NAMES = ("s3.access-key-id", "s3.secret-access-key", "s3.session-token")
ROLE_PREFIX = "client.assume-role."
_RENEW_SECONDS = 1800  # half of the hour for which STS gives keys


def is_identity(name: str) -> bool:
    """Whether a property says who is asking. Such properties come as a set, from one place."""
    return name in KEY_NAMES or name.startswith(ROLE_PREFIX)


def role_keys(properties: Mapping[str, str]) -> dict[str, str]:
    """Temporary keys for the role in Java Iceberg's `properties`, under `KEY_NAMES`; none if they name no role.

    STS is asked with the keys among the properties, as S3A does, or else with the default chain.
    """
    if not properties.get(f"{ROLE_PREFIX}arn"):
        return {}
    used = frozenset(item for item in properties.items() if is_identity(item[0]) or item[0] == "client.region")
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return dict(zip(KEY_NAMES, _assume(used, environment, int(time.time() // _RENEW_SECONDS)), strict=True))


@functools.lru_cache(maxsize=16)
def _assume(used: frozenset[tuple[str, str]], *valid_for: object) -> tuple[str, str, str]:
    settings = dict(used)
    role = {name.removeprefix(ROLE_PREFIX): value for name, value in used}
    try:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError as error:
        raise ConfigError(f"Assuming the role {role['arn']} without Spark needs a client: pip install boto3") from error
    request = {"RoleArn": role["arn"], "RoleSessionName": role.get("session-name") or "spark-ice"}
    if role.get("external-id"):
        request["ExternalId"] = role["external-id"]
    patience = Config(connect_timeout=10, read_timeout=25, retries={"total_max_attempts": 3})
    region = role.get("region") or settings.get("client.region")
    try:
        session = boto3.Session(*map(settings.get, KEY_NAMES), region_name=region)
        keys = session.client("sts", config=patience).assume_role(**request)["Credentials"]
    except (BotoCoreError, ClientError) as error:
        raise ServiceError(
            f"The role {role['arn']} could not be assumed: {error}. "
            "Check its trust policy, its external id and this machine's own AWS credentials."
        ) from error
    return keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]
