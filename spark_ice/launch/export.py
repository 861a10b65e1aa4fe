"""A profile as the settings for a Spark that something else starts."""

from __future__ import annotations

from spark_ice.config import Profile
from spark_ice.errors import UsageError
from spark_ice.launch.installed import find_platform
from spark_ice.launch.jar_plan import plan_jars
from spark_ice.launch.jars import resolve_jars
from spark_ice.launch.settings import jar_settings, joined, with_site

# Spark's --packages follows dependencies: these would add the whole AWS SDK, or repeat what Spark has.
_UNWANTED = {
    "hadoop-aws": "software.amazon.awssdk:bundle,com.amazonaws:aws-java-sdk-bundle",
    "spark-sql-kafka": "org.apache.hadoop:hadoop-client-runtime,org.apache.hadoop:hadoop-client-api",
}


def exported_settings(profile: Profile, *, packages: bool = False) -> dict[str, str]:
    """With the jars as local files, downloaded if need be; or, with `packages`, as Maven coordinates."""
    platform = find_platform()
    settings = with_site(profile.spark_settings(sdk_v1=platform.sdk_v1), {})
    if not packages:
        return settings | jar_settings(resolve_jars(profile, platform), settings, ship=True)
    planned = plan_jars(profile, platform)
    if special := [each.name for each in planned if each.classifier or each.group == "org.apache.hive"]:
        raise UsageError(f"Spark's --packages can't load {special[0]} the way it needs. Leave out --packages.")
    unwanted = (value for name, value in _UNWANTED.items() if any(each.name.startswith(name) for each in planned))
    added = {
        "spark.jars": joined(",", settings.get("spark.jars"), *(file.as_uri() for file in profile.jars.files)),
        "spark.jars.packages": joined(",", *map(str, planned), settings.get("spark.jars.packages")),
        "spark.jars.excludes": joined(",", *unwanted, settings.get("spark.jars.excludes")),
        "spark.jars.repositories": joined(",", profile.jars.repository, settings.get("spark.jars.repositories")),
    }
    return settings | {key: value for key, value in added.items() if value}
