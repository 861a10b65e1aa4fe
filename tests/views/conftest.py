import pytest

from tests.support import bag, values


@pytest.fixture
def orders(lake, spark, ns):
    rows = values(spark, "(1, 1, 10), (2, 1, 20), (3, 2, 30), (4, NULL, 40)", "id, customer, total")
    return lake.create_table(f"{ns}.orders", rows, mode="merge-on-read")


@pytest.fixture
def customers(lake, spark, ns):
    return lake.create_table(f"{ns}.customers", values(spark, "(1, 'Oslo'), (2, 'Lima')", "id, city"))


@pytest.fixture
def sales(orders, customers):
    joined = f"{orders.name} o LEFT JOIN {customers.name} c ON o.customer = c.id"
    return f"SELECT city, sum(total) AS total FROM {joined} GROUP BY city"


@pytest.fixture
def equals(spark):
    return lambda name, query: bag(spark.table(name)) == bag(spark.sql(query) if isinstance(query, str) else query)
