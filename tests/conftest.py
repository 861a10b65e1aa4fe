"""One SparkSession on an embedded lake, shared by every test that needs Spark."""

import itertools
import os
import time

import pytest

import spark_ice as ice

# Nothing may look for another host, nor read the developer's own profile.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    SPARK_LOCAL_IP="127.0.0.1",
    TZ="UTC",
)
time.tzset()
for variable in ("SPARK_ICE_PROFILE", "SPARK_ICE_CONFIG", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(variable, None)

# The quick compiler and the serial collector leave the two cores to the many small queries.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=384m -Xms1g"
_numbers = itertools.count()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def warehouse(tmp_path_factory):
    return tmp_path_factory.mktemp("lake")


@pytest.fixture(scope="session")
def profile(warehouse):
    settings = {
        "spark.master": "local[2]",
        "spark.driver.memory": "3g",
        "spark.driver.extraJavaOptions": JVM_OPTIONS,
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.codegen.wholeStage": "false",
    }
    return ice.Profile.embedded(warehouse).model_copy(update={"avro": True, "spark": settings})


@pytest.fixture(scope="session")
def spark(profile):
    session = ice.connect(profile).spark
    yield session
    session.stop()


@pytest.fixture(scope="session")
def lake(spark):
    with ice.Lake(spark) as adopted:
        yield adopted


@pytest.fixture
def ns(lake):
    name = f"ns{next(_numbers)}"
    lake.create_namespace(name)
    return name
