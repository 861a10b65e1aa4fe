"""A pipeline on each catalog, whose status is then read without Spark; and one that Debezium's events feed."""

import pytest

from spark_ice.config import load_profile
from spark_ice.monitoring.judging import judge
from spark_ice.monitoring.survey import without_spark
from tests.cdc.records import Topic, field
from tests.pipelines.projects import Project
from tests.stack.services.kafka import Record
from tests.stack.test_conformance import CATALOGS

pytestmark = pytest.mark.stack
QUICK = ("hive", "spark_catalog")


@pytest.mark.parametrize("catalog", [c if c in QUICK else pytest.param(c, marks=pytest.mark.heavy) for c in CATALOGS])
def test_models_run_in_order_and_their_state_is_read_without_spark(lake, ns, catalog, tmp_path):
    project, profile = Project(lake, ns, tmp_path), load_profile()
    project.table("raw", "(1, 10)")
    project.views(a="SELECT v + 1 AS v FROM z", z="SELECT * FROM raw")
    assert project.modes(dry_run=True) == project.modes() == {"z": "full", "a": "full"}
    project.insert("raw", "(2, 20)")

    own = profile.model_copy(update={"catalogs": {catalog: profile.catalogs[catalog]}})
    found = {one.table: one.state for one in judge(without_spark(own)).tables if one.table.startswith(ns)}
    assert found == {f"{ns}.raw": "ok", f"{ns}.z": "behind", f"{ns}.a": "behind"}

    assert set(project.modes().values()) == {"incremental"} and project.rows("a") == [(11,), (21,)]
    assert set(project.modes().values()) == {"noop"}


@pytest.mark.heavy
def test_debezium_is_a_source(lake, ns, kafka, tmp_path):
    project, topic = (
        Project(lake, ns, tmp_path),
        Topic("piped.public.items", [field("id", "int32"), field("v", "int32")]),
    )

    def send():
        kafka.produce(topic.name, [Record(record["value"], record["key"]) for record in topic.take()])

    project.job(f"""
        [[sources]]
        kind = "debezium"
        checkpoint = "checkpoint"
        namespace = "NS"
        source = {{ bootstrap_servers = "{kafka.bootstrap_servers}", topic_pattern = 'piped\\..*' }}
    """)
    project.views(total=f"SELECT sum(v) AS v FROM {ns}.items", doubled="SELECT 2 * v AS v FROM total")
    kafka.create_topic(topic.name, partitions=1)
    topic.event("c", {"id": 1, "v": 10}), topic.event("c", {"id": 2, "v": 20}), send()
    assert project.modes(dry_run=True) == {"total": "skipped", "doubled": "skipped"} and project.failure is None
    assert project.modes() == {"items": "streamed", "total": "full", "doubled": "full"}
    topic.delete(1), send()
    assert project.modes(select="+doubled") == {"items": "streamed", "total": "incremental", "doubled": "incremental"}
    assert project.rows("doubled") == [(40,)]
