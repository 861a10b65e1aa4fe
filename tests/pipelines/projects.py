"""A pipeline in a folder, on the shared lake."""

import re
import textwrap

from spark_ice.pipelines import PipelineFailed
from spark_ice.runner import Context, load_job, run_job
from tests.support import bag, values


class Project:
    """Its models' names have no namespace, and `NS` stands for the test's own."""

    def __init__(self, lake, ns, folder):
        self.lake, self.ns, self.folder, self.events = lake, ns, folder, []
        self.file = folder / f"{ns}.toml"
        self.job()

    def job(self, text=""):
        self.write(self.file.name, f'kind = "pipeline"\nmodels = "models"\nnamespace = "NS"\n{textwrap.dedent(text)}')

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(re.sub(r"\bNS\b", self.ns, textwrap.dedent(text)).lstrip("\n"), "utf-8")

    def views(self, **queries):
        for name, query in queries.items():
            self.write(f"models/{name}.sql", f"CREATE MATERIALIZED VIEW {name} AS {query}")

    def table(self, name, rows, columns="id, v"):
        return self.lake.create_table(f"{self.ns}.{name}", values(self.lake.spark, rows, columns))

    def insert(self, name, rows):
        self.lake.spark.sql(f"INSERT INTO {self.ns}.{name} VALUES {rows}")

    def run(self, **keys):
        """The run's result, also if a model failed."""
        self.failure, self.events = None, []
        try:
            return run_job(load_job(self.file, keys=keys), self.lake, Context(self.ns, write=self.events.append))
        except PipelineFailed as failure:
            self.failure = failure
            return failure.report

    def modes(self, **keys):
        return {one.table.rpartition(".")[2]: one.mode for one in self.run(**keys).tables}

    def rows(self, name, dev=""):
        return sorted(bag(self.lake.spark.table(f"{dev}{self.ns}.{name}")).elements(), key=repr)

    def versions(self):
        """The metadata file of each table in the namespace and of the job's record, which any commit changes."""
        record = self.lake.table(f"spark_ice.{self.ns}")
        tables = [*self.lake.tables(self.ns), *[record] * record.exists()]
        return {table.name: table.handle.load().state.metadata_location for table in tables}
