"""Other engines embed Iceberg 1.9.1, whose expiry deletes the files that a snapshot outside main added."""

import os
import subprocess
from pathlib import Path

import pyspark

from spark_ice.launch.installed import find_platform
from spark_ice.launch.jar_plan import Artifact
from spark_ice.launch.jars import _cached_jars, resolve_jars
from spark_ice.publish.branch import Branch
from tests.support import assert_sound, ids

OLD = "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.9.1"


def test_a_publish_survives_the_expiry_that_destroys_a_naive_squash(lake, spark, ns, profile, warehouse, monkeypatch):
    ours, naive = (lake.create_table(f"{ns}.{name}", spark.range(1)) for name in ("ours", "naive"))
    ours.append(spark.range(1, 2))
    monkeypatch.setattr(Branch, "_staged", lambda *_: set())
    naive.append(spark.range(1, 2))
    old = _cached_jars([Artifact.of(OLD)], profile.jars, find_platform())
    wanted = map(str, [*old, *(jar for jar in resolve_jars(profile) if "sqlite" in jar.name)])
    classes = os.pathsep.join([*wanted, str(Path(pyspark.__file__).parent / "jars" / "*")])
    program = ["java", "-XX:TieredStopAtLevel=1"]
    subprocess.run(
        [*program, "-cp", classes, Path(__file__).with_name("OldExpiry.java"), warehouse, f"{ns}.ours", f"{ns}.naive"],
        check=True,
    )
    assert "F-EXISTS" in {finding.rule for finding in naive.verify().findings}
    assert ids(ours) == [0, 1] and len(ours.history()) == 1
    assert_sound(ours)
