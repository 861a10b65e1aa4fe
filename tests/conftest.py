"""One SparkSession on an embedded lake, shared by every test that needs Spark."""

import itertools
import os
import sys
import time
from contextlib import contextmanager

import pytest

import spark_ice as ice
from tests.support import settings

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
JVM_OPTIONS = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=384m -Xms1g"
    " -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    " -XX:+IgnoreUnrecognizedVMOptions -XX:+UseTransparentHugePages"
)
if "SPARK_ICE_OPERATIONS" in os.environ:  # a generator's long run gains from the optimizing compiler
    JVM_OPTIONS = JVM_OPTIONS.replace("-XX:TieredStopAtLevel=1 ", "")
if sys.platform == "linux":  # Hadoop runs chmod for each local file that it writes
    JVM_OPTIONS += " -Djdk.lang.Process.launchMechanism=VFORK"
# Bookkeeping that costs a tiny query more than its rows do.
QUICK = {
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.codegen.cache.maxEntries": "3000",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "2",
    "spark.ui.retainedJobs": "10",
    "spark.ui.retainedStages": "10",
    "spark.broadcast.compress": "false",
    "spark.broadcast.blockSize": "64k",
    "spark.shuffle.compress": "false",
}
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
        **QUICK,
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


@pytest.fixture
def lake_in(spark, profile):
    """`with lake_in(folder)`: what `ice.connect()` gives there, as a child session with a catalog of its own."""
    activate = spark._jvm.org.apache.spark.sql.SparkSession.setActiveSession

    @contextmanager
    def opened(folder):
        (folder / "lake").mkdir(parents=True, exist_ok=True)
        session = spark.newSession()
        for key, value in {**ice.Profile.embedded(folder / "lake").spark_settings(), **profile.spark}.items():
            if key.startswith("spark.sql.catalog.") or (key.startswith("spark.sql.") and spark.conf.isModifiable(key)):
                session.conf.set(key, value)
        activate(session._jsparkSession)
        try:
            with ice.Lake(session) as lake, pytest.MonkeyPatch.context() as patch:
                patch.chdir(folder)
                patch.setattr(ice, "connect", lambda *_, **__: lake)
                yield lake
        finally:
            for query in session.streams.active:
                query.stop()
            activate(spark._jsparkSession)

    return opened


@pytest.fixture(autouse=True)
def generated_code(request):
    """Compiling whole stages is slow for tiny tables, so only the `core` tests run with it, as users do."""
    if not (request.node.get_closest_marker("core") and "spark" in request.fixturenames):
        yield
        return
    with settings(request.getfixturevalue("spark"), {"spark.sql.codegen.wholeStage": "true"}):
        yield
