import pytest

from spark_ice.cdc.debezium import Format, Route, apply_records
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.session import Engine
from tests.cdc.records import as_kafka


@pytest.fixture
def apply(spark, ns):
    """Applies Kafka records, each topic to the table of its name."""
    engine = Engine(spark)

    def run(records, format=Format(), *, set_aside=None, headers=True, **options):  # noqa: B008
        def route(topic):
            form = format[topic.split(".")[0]] if isinstance(format, dict) else format
            return Route(TableHandle(engine, engine.resolve(f"{ns}.{topic.replace('.', '_')}")), form, options)

        return apply_records(engine, as_kafka(spark, records, headers=headers), route, set_aside)

    return run
