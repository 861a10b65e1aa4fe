import pytest

from tests.support import values


@pytest.fixture
def rows(spark):
    return lambda text: values(spark, text)


@pytest.fixture
def table(lake, ns, rows):
    """Rows 1 and 2, in one file."""
    return lake.create_table(f"{ns}.t", rows("(1L, 'a'), (2L, 'b')"))
