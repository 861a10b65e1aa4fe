"""Work of every kind that stores something. Run on a release, it leaves all of it half done in a lake."""

import sys
from pathlib import Path

import spark_ice as ice
from spark_ice import audits
from spark_ice.loading import load_files
from spark_ice.maintenance import Policy
from spark_ice.streaming import FolderSource


def sales(lake, values):
    return lake.spark.sql(f"SELECT * FROM VALUES {values} t(id, shop, amount)").coalesce(1)


def follow(lake, seen):
    source = lake.table("db.sales")
    return [
        source.replicate_to("db.mirror", keys="id"),
        source.summarize_to("db.by_shop", by="shop", measures={"revenue": "sum(amount)"}),
        source.consume("mailer", lambda changes: seen.extend(row.id for row in changes.collect())),
        source.consume("ids", lambda changes, stage: stage.append(changes.select("id")), into="db.ids"),
    ]


def capture(lake, values):
    events = lake.spark.sql(f"SELECT * FROM VALUES {values} t(id, name, at)")
    lake.table("db.people").apply_changes(events, keys="id", sequence_by="at", apply_as_deletes="name = ''")


def receive(lake, folder, number):
    """One more file for a stream, with a good and a bad record, and one more for a load."""
    for name, text in (
        (f"topic/{number}.json", f'{{"id": {number}}}\nnot json\n'),
        (f"drop/{number}.csv", f"id,v\n{number},x\n"),
    ):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    options = {"schema": "id int", "trigger": "available_now", "dead_letters": True}
    source = FolderSource(path=str(folder / "topic"))
    lake.table("db.clicks").append_stream(source, checkpoint=folder / "checkpoint", **options).awaitTermination()
    load_files(lake.table("db.files"), folder / "drop", create=True)


def begin(folder):
    lake = ice.connect(warehouse=folder / "lake", spark_conf={"spark.sql.codegen.wholeStage": "false"})
    table = lake.create_table(
        "db.sales", "id int, shop string, amount int", properties=Policy(keep_for="9d").properties()
    )
    lake.create_table("db.ids", "id int")
    table.append(sales(lake, "(1, 'a', 10)"), token="monday")
    table.create_branch("outside")
    table.append(sales(lake, "(2, 'b', 20)"), target="outside")
    table.adopt("outside")
    follow(lake, [])
    table.reflections.create("shops", dimensions=["shop"], measures={"amount": ["sum"]})
    checks, quarantine = [audits.in_range("amount", min=0)], ice.Quarantine(max_share=1)
    with table.wap(name="open", token="tuesday", audits=checks, on_failure=quarantine, publish=False) as stage:
        stage.append(sales(lake, "(3, 'a', 30), (4, 'a', -1)"))
        stage.audit()
    capture(lake, "(1, 'Ana', 1), (2, 'Bo', 1), (2, '', 9)")
    receive(lake, folder, 1)
    loads = lake.create_table("db.loads", "id int")
    for name in ("kept", "undone", "rolled back"):
        with loads.wap(token=[f"{name} {number}" for number in range(400)]):
            pass
    loads.undo("rolled back 0")
    with loads.wap(name="open", token=[f"open {number}" for number in range(400)], publish=False):
        pass


if __name__ == "__main__":
    assert ice.__file__.startswith(sys.argv[1])
    begin(Path(sys.argv[2]))
