"""python -m tests.soak.worker FOLDER ROLE...: runs each role again and again in a thread, and logs each pass."""

import json
import os
import sys
import threading
import time
import traceback
from pathlib import Path

from pyspark.errors import StreamingQueryException

import spark_ice as ice
from spark_ice import audits
from spark_ice.streaming import KafkaSource
from spark_ice.wap.publisher import Publisher
from tests.soak import workload

COLUMNS = "id bigint, kind string, amount bigint"
MEASURES = {"n": "count(*)", "total": "sum(amount)", "most": "max(amount)"}
DASHBOARD = "SELECT kind, count(*), sum(amount), max(amount) FROM soak.events GROUP BY kind"
NOT_NEGATIVE = audits.holds("amount >= 0")


class Roles:
    """A role's pass returns something for the log. It keeps nothing that a kill must not lose."""

    def __init__(self, lake, folder):
        self.lake, self.folder, self.next_batch = lake, folder, 0
        self.events, self.stock = lake.table("soak.events"), lake.table("soak.stock")

    def setup(self, _):
        self.events.create(COLUMNS, partition_by=["bucket(2, id)"], mode="merge-on-read", if_not_exists=True)
        using = "DIMENSIONS (kind) MEASURES (amount (SUM, MAX))"
        self.lake.sql(f"ALTER TABLE soak.events CREATE AGGREGATE REFLECTION kinds USING {using}")

    def wap(self, orders):
        """Both workers load the same batches under the same tokens."""
        while (number := self.next_batch) < orders["batches"]:
            if not (workload.is_bad(number) and number + 1 < orders["batches"] - 5):
                self._load(number)
            self.next_batch += 1
        return self.next_batch

    def _load(self, number):
        listed = ", ".join(map(str, workload.batch_rows(number))).replace("None", "NULL")
        rows = self.lake.spark.sql(f"SELECT * FROM VALUES {listed} t(id, kind, amount)").coalesce(1)
        try:
            with self.events.wap(audits=[NOT_NEGATIVE], token=f"batch {number}", on_failure="discard") as stage:
                stage.append(rows)
                if (key := workload.raised_id(number)) is not None:
                    stage.update({"amount": "amount + 1"}, where=f"id = {key}")
        except ice.AuditFailed:
            if not workload.is_bad(number):
                raise

    def stream(self, orders):
        self.events.append_stream(
            KafkaSource(bootstrap_servers=orders["kafka"], topics="events"),
            name="events",
            checkpoint=self.folder / "checkpoints" / "events",
            trigger="available_now",
            audits=[NOT_NEGATIVE],
            on_failure=ice.Quarantine(max_share=1),
        ).awaitTermination()

    def cdc(self, orders):
        records = KafkaSource(bootstrap_servers=orders["kafka"], topics="changes").read(self.lake.spark)
        parsed = records.selectExpr(f"from_json(CAST(value AS STRING), '{COLUMNS}, lsn bigint, op string') AS event")
        self.stock.apply_changes(
            parsed.select("event.*"),
            keys=["id"],
            sequence_by="lsn",
            apply_as_deletes="op = 'd'",
            except_column_list=["op"],
            checkpoint=self.folder / "checkpoints" / "changes",
            trigger="available_now",
        ).awaitTermination()

    def summary(self, _):
        return self.stock.summarize_to("soak.stock_summary", by=["kind"], measures=MEASURES).mode

    def replica(self, _):
        return self.events.replicate_to("soak.events_replica", keys=["id"]).mode

    def reflection(self, _):
        self.events.reflections.refresh()
        return {"used": self.lake.explain(DASHBOARD).reflection, "rows": self.lake.sql(DASHBOARD).collect()}

    def maintenance(self, _):
        results = [table.maintain(keep_for="60s", min_input_files=4) for table in self.lake.tables("soak")]
        return [f"{step.step} {step.status}" for result in results for step in result.steps if step.status != "skipped"]


def one_pass(roles, name):
    orders = json.loads((roles.folder / "orders.json").read_text())
    entry = {"role": name, "phase": orders["phase"]}
    try:
        entry["result"] = getattr(roles, name)(orders)
    except Exception as failure:
        foreseen = isinstance(failure, ice.SparkIceError | StreamingQueryException)
        entry |= {"error": type(failure).__name__, "foreseen": foreseen}
        print(f"{name}: {traceback.format_exc()[-6000:]}", file=sys.stderr, flush=True)
    with (roles.folder / "passes.jsonl").open("a") as log:
        log.write(json.dumps(entry) + "\n")
    time.sleep(orders["pause"])


def repeat(roles, name):
    while True:
        one_pass(roles, name)


def start(folder):
    """As a scheduler would, try again if the start falls into an outage."""
    while True:
        try:
            return Roles(ice.connect("soak"), folder)
        except ice.ServiceError:
            time.sleep(1)


def main(folder, *names):
    if os.environ.get("SOAK_FENCE") == "off":
        # A stage then no longer asks, as it commits, whether another copy has published the same work.
        Publisher._done_elsewhere = lambda *_: None
    roles = start(Path(folder))
    for name in names:
        if name == "setup":
            one_pass(roles, name)
        else:
            threading.Thread(target=repeat, args=(roles, name)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
