import pytest

from tests.streaming.feed import Feed


@pytest.fixture
def feed(lake, ns, tmp_path):
    yield Feed(lake, f"{ns}.events", tmp_path)
    for query in lake.spark.streams.active:
        query.stop()
