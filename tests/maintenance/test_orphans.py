"""Orphan removal and its guards, and the command and job that report them."""

import json
import shutil

import pytest

import spark_ice as ice
from spark_ice.maintenance import MaintenanceIncomplete
from spark_ice.runner import Context, load_job, run_job
from tests import support
from tests.maintenance.tables import age, insert, local, make, old_file, on_disk, ran
from tests.support import ids


@pytest.mark.core
def test_only_old_strays_go_and_nothing_does_beside_another_owner(spark, lake, ns):
    table, sibling = make(lake, f"{ns}.t", "(1, 'a')"), make(lake, f"{ns}.t_2", "(2, 'b')")
    table.create_branch("dev")
    insert(table, "(3, 'c')", ".branch_dev")
    home = local(table.location)
    age(*on_disk(table), *on_disk(sibling))
    stray, in_flight = old_file(home / "data/stray.parquet", "12345"), home / "data/uncommitted.parquet"
    in_flight.write_text("x")
    with pytest.raises(ice.ConfigError, match="under 24 hours"):
        table.maintain(orphan_age="0s")

    def refused(why):
        age(*(before := on_disk(table)))
        result = table.maintain()
        assert ran(result) == {"orphans": "refused"} and why in result["orphans"].error and not result.ok
        assert on_disk(table) == before

    for name, place in (("nested", home / "data/inner"), ("shared", home)):
        before = on_disk(table)
        other = lake.create_table(f"{ns}.{name}", "id int", location=str(place))
        refused(support.metadata(spark, other)["table-uuid"])
        other.drop()
        for path in on_disk(table).keys() - before.keys():
            path.unlink()
    old_file(home / "checkpoint/offsets/0")
    refused("checkpoint")
    shutil.rmtree(home / "checkpoint")

    in_flight.touch()
    before = on_disk(table)
    plan = table.maintain(dry_run=True)["orphans"]
    assert (list(map(local, plan.paths)), plan.bytes) == ([stray], 5) and stray.exists()
    assert table.maintain()["orphans"].files == 1 and before.keys() - on_disk(table).keys() == {stray}
    assert (ids(table.read(ref="dev")), ids(sibling)) == ([1, 3], [2])

    with support.hidden([str(next(home.glob("metadata/*-m0.avro")))]):  # its data files would look unused
        age(*(before := on_disk(table)))
        assert table.maintain(only="orphans")["orphans"].status == "failed" and on_disk(table) == before


def test_the_command_and_the_job_go_through_a_namespace(lake, ns, tmp_path, capsys, monkeypatch):
    def command(*words):
        return support.run_command(lake, capsys, monkeypatch, "maintain", *words)

    broken, good = make(lake, f"{ns}.a"), make(lake, f"{ns}.b", "(1, 'a')")
    stray = old_file(local(good.location) / "data/stray")
    assert str(stray) in command(good.name, "--dry-run", "--files")[1]
    assert command(good.name, "--save", "--skip", "orphans,expiry", "--set", "min-manifests=7")[0] == 0
    code, output, _ = command(good.name, "--json")
    assert code == 0 and "takes 7 small" in json.loads(output)["steps"][5]["reason"] and stray.exists()
    assert [command(*words)[0] for words in ([f"{ns}.c"], ["nowhere"], [ns, "--orphan-age", "1h"])] == [2, 2, 2]

    broken.set_properties({"spark-ice.maintenance": "{"})
    code, output, error = command(ns, "--json", "--skip", "expiry")
    assert code == 3 and "damaged" in error and not stray.exists()
    assert [table["ok"] for table in json.loads(output)["tables"]] == [False, True]
    broken.set_properties({"spark-ice.maintenance": None})
    old_file(local(broken.location) / "checkpoint/commits/0")
    assert command(ns)[0] == 1

    (tmp_path / "job.toml").write_text(f'kind = "maintain"\ntables = "{ns}"\n[policy]\nskip = []')
    old_file(stray)
    with pytest.raises(MaintenanceIncomplete, match="checkpoint"):
        run_job(load_job(tmp_path / "job.toml"), lake, Context("test", write=lambda _: None))
    assert not stray.exists()
