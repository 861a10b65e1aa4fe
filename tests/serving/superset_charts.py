"""Runs in Superset's own environment: makes a dataset of `sales`, and prints the rows and the SQL of two charts."""

import json
import sys

from flask import g
from superset.app import create_app


def main(port, schema):
    from superset import db, security_manager
    from superset.common.query_context_factory import QueryContextFactory
    from superset.connectors.sqla.models import SqlaTable
    from superset.models.core import Database

    db.create_all()
    Database.metadata.create_all(db.engine)
    g.user = security_manager.add_user("ana", "A", "A", "ana@example.com", security_manager.add_role("Admin"))
    extra = {"engine_params": {"connect_args": {"configuration": {"hive_listings": "true"}}}}
    lake = Database(
        database_name="lake", sqlalchemy_uri=f"hive://ana@127.0.0.1:{port}/{schema}", extra=json.dumps(extra)
    )
    dataset = SqlaTable(table_name="sales", schema=schema, database=lake)
    db.session.add_all([lake, dataset])
    db.session.flush()
    dataset.fetch_metadata()
    db.session.commit()
    found = {
        "tables": sorted(name for name, *_ in lake.get_all_table_names_in_schema(catalog=None, schema=schema)),
        "columns": [[column.column_name, column.is_dttm] for column in dataset.columns],
    }
    for grain in ("P1D", "P1M"):
        axis = {"label": "at", "sqlExpression": "at", "columnType": "BASE_AXIS", "timeGrain": grain}
        total = {
            "expressionType": "SIMPLE",
            "aggregate": "SUM",
            "column": {"column_name": "total"},
            "label": "SUM(total)",
        }
        query = {
            "columns": [axis, "shop"],
            "metrics": [total, "count"],
            "filters": [{"col": "shop", "op": "IN", "val": [0, 1]}],
            "orderby": [[total, False]],
            "row_limit": 10000,
        }
        chart = QueryContextFactory().create(
            datasource={"type": "table", "id": dataset.id}, queries=[query], force=True
        )
        (answer,) = chart.get_payload()["queries"]
        assert not answer["error"], answer["error"]
        found[grain] = {"sql": answer["query"], "rows": [list(row.values()) for row in answer["data"]]}
    print(json.dumps(found, default=str))


if __name__ == "__main__":
    with create_app().test_request_context():
        main(*sys.argv[1:])
