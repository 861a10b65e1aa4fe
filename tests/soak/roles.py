"""The jobs. Each takes the supervisor's orders, and says whether it changed anything."""

import spark_ice as ice
from spark_ice import audits
from spark_ice.runner import Context, load_job, run_job
from spark_ice.streaming import KafkaSource
from tests.soak import workload

EVENT = "id bigint, person bigint, kind string, amount bigint"
CHANGE = "id bigint, email string, city string, credit bigint, lsn bigint, op string"
NOT_NEGATIVE = audits.holds("amount >= 0")
CHANGED = ("incremental", "full")


class Roles:
    """They keep nothing that a kill must not lose. What they put in `notes` goes into the journal."""

    def __init__(self, lake, folder, tables):
        self.lake, self.folder, self.tables = lake, folder, tables
        self.events, self.people = lake.table(tables.events), lake.table(tables.people)
        self._next_batch = self._attempt = 0

    def setup(self, orders, notes):
        lake, tables = self.lake, self.tables
        for namespace in tables.namespaces:
            lake.create_namespace(namespace)
        self.events.create(EVENT, partition_by=["bucket(2, id)"], mode="merge-on-read", if_not_exists=True)
        kinds = self._rows([(kind, kind.upper()) for kind in workload.KINDS if kind], "kind, label")
        lake.create_table(tables.kinds, kinds, if_not_exists=True)
        self.cdc(orders, notes)
        lake.create_view(tables.joined, f"SELECT email, city, amount FROM {tables.join}", replace=True)
        create, measures = "CREATE AGGREGATE REFLECTION IF NOT EXISTS", "MEASURES (amount (SUM, MAX))"
        lake.sql(f"ALTER TABLE {tables.events} {create} by_kind USING DIMENSIONS (kind) {measures}")
        lake.sql(f"ALTER VIEW {tables.joined} {create} by_person USING DIMENSIONS (email, city) {measures}")
        return True

    def wap(self, orders, _):
        """Both workers load the same batches under the same tokens."""
        has_published = False
        while (number := self._next_batch) < orders["batches"]:
            if not (workload.is_bad(number) and number + 1 < orders["batches"] - 5):
                has_published |= self._load(number)
            self._next_batch += 1
        return has_published

    def _load(self, number):
        try:
            with self.events.wap(audits=[NOT_NEGATIVE], token=f"batch {number}", on_failure="discard") as stage:
                if not stage.already_published:
                    stage.append(self._rows(workload.batch_rows(number)))
                if (key := workload.raised_id(number)) is not None:
                    stage.update({"amount": "amount + 1"}, where=f"id = {key}")
        except ice.AuditFailed:
            if workload.is_bad(number):
                return False
            raise
        return stage.result.published

    def undo(self, _, notes):
        """Publish a mistake and a correction of it. The mistake can be undone only after its correction."""
        while self.events.published(f"gave up {self._attempt}"):
            self._attempt += 1
        mistake, correction = f"mistake {self._attempt}", f"correction {self._attempt}"
        self.events.append(self._rows(workload.mistake_rows()), audits=[NOT_NEGATIVE], token=mistake)
        self.events.update({"amount": "amount + 500"}, f"id = {workload.MISTAKE_IDS}", token=correction)
        try:
            try:
                self.events.undo(mistake)
            except ice.PublishConflict as refusal:
                notes["refusal"] = str(refusal)[:200]
            self.events.undo(correction)
            self.events.undo(mistake)
        except ice.SnapshotNotFound:  # undo reaches back only as far as the history does
            mistakes = f"id >= {workload.MISTAKE_IDS} AND id < {workload.STREAM_IDS}"
            self.events.delete(mistakes, token=f"gave up {self._attempt}")
            notes["expired"] = True
            return False
        return True

    def stream(self, orders, _):
        query = self.events.append_stream(
            KafkaSource(bootstrap_servers=orders["kafka"], topics="events"),
            name="events",
            checkpoint=self.folder / "checkpoints" / "events",
            trigger="available_now",
            audits=[NOT_NEGATIVE],
            on_failure=ice.Quarantine(max_share=1),
        )
        return _took_rows(query)

    def cdc(self, orders, _):
        records = KafkaSource(bootstrap_servers=orders["kafka"], topics="changes").read(self.lake.spark)
        query = self.people.apply_changes(
            records.selectExpr(f"from_json(CAST(value AS STRING), '{CHANGE}') AS event").select("event.*"),
            keys=["id"],
            sequence_by="lsn",
            apply_as_deletes="op = 'd'",
            except_column_list=["op"],
            checkpoint=self.folder / "checkpoints" / "changes",
            trigger="available_now",
        )
        return _took_rows(query)

    def summary(self, *_):
        measures = {"n": "count(*)", "total": "sum(credit)", "most": "max(credit)"}
        return self.people.summarize_to(self.tables.summary, by=["city"], measures=measures).mode in CHANGED

    def replica(self, *_):
        return self.events.replicate_to(self.tables.replica, keys=["id"]).mode in CHANGED

    def reflections(self, *_):
        results = self.events.reflections.refresh() + self.lake.table(self.tables.joined).reflections.refresh()
        return any(result.mode in CHANGED for result in results)

    def pipeline(self, _, notes):
        """Both workers run it."""
        run = run_job(load_job(self.folder / "pipeline.toml"), self.lake, Context("views", write=lambda _: None))
        notes["modes"] = [f"{table.mode}: {table.reason[:200]}" for table in run.tables]
        return any(table.mode in CHANGED for table in run.tables)

    def maintenance(self, *_):
        tables = (table for namespace in self.tables.namespaces for table in self.lake.tables(namespace))
        results = [table.maintain(keep_for="2m", stage_idle="5m", min_input_files=4) for table in tables]
        return any(step.status == "done" for result in results for step in result.steps)

    def erasure(self, orders, notes):
        """Beside running jobs it may leave holders, such as a killed writer's files. `last_erasure` clears those."""
        return self._erase(orders["victims"][-1:], notes)

    def last_erasure(self, orders, notes):
        return self._erase(orders["victims"], notes, idle_for="0s")

    def _erase(self, victims, notes, **options):
        results = [self.people.erase(f"email = '{workload.email(person)}'", **options) for person in victims]
        notes["holders"] = [str(holder) for result in results for holder in result.holders]
        notes["victims"] = victims
        return bool(results)

    def _rows(self, rows, columns="id, person, kind, amount"):
        listed = ", ".join(map(str, rows)).replace("None", "NULL")
        return self.lake.sql(f"SELECT /*+ COALESCE(1) */ * FROM VALUES {listed} t({columns})")


def _took_rows(query):
    query.awaitTermination()
    return any(batch["numInputRows"] for batch in query.recentProgress)
