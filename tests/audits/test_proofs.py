"""What manifests prove costs the same for any number of files."""

from decimal import Decimal

from py4j.clientserver import ClientServerConnection

from spark_ice import audits
from tests.support import values


def test_a_proof_makes_no_call_for_each_file(lake, spark, ns, monkeypatch):
    table, calls, send = lake.create_table(f"{ns}.t", "id bigint"), [], ClientServerConnection.send_command

    def counted(connection, command):
        calls[-1] += command.startswith("c\n")
        return send(connection, command)

    for files in (1, 1, 30):
        with table.wap(audits=[audits.not_null("id"), audits.in_range("id", 0, 29)]) as stage:
            stage.append(spark.range(0, 30, 1, files))
            calls.append(0)
            with monkeypatch.context() as patch:
                patch.setattr(ClientServerConnection, "send_command", counted)
                assert all(outcome.from_manifests for outcome in stage.audit().outcomes)
    assert 0 < calls[2] < calls[1] + 30


def test_one_file_in_doubt_or_an_endless_bound_proves_nothing(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id int, v decimal(9, 2)", partition_by="id")
    checks = [audits.not_null("v", severity="warn"), audits.in_range("v", Decimal("-Infinity"), 1, severity="warn")]
    report = table.append(values(spark, "(1, 1), (2, NULL), (3, 2), (4, 0)"), audits=checks).report
    assert [outcome.offending for outcome in report.outcomes] == [1, 1]


def test_an_aggregate_of_the_table_sees_a_nan_that_bounds_leave_out(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id int, v double")
    check = audits.aggregate("max(v)", max=5, over="table", severity="warn")
    report = table.append(values(spark, "(1, 1D), (2, double('NaN'))"), audits=[check]).report
    assert not report.outcomes[0].passed
