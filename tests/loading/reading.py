"""Reads files as a load does, up to the point where it would write."""

from pyspark.sql import functions as F

from spark_ice.decoding.files.inputs import find_files
from spark_ice.decoding.files.scan import scan_file
from spark_ice.errors import DataError
from spark_ice.loading import LoadOptions
from spark_ice.loading.prepare import prepare


def write(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(spark, paths, table=None, **options):
    """The schema as text, and the rows as tuples. Instants come as text in UTC, whatever Python's zone is."""
    settings = LoadOptions.parse(**options)
    files = [scan_file(file, settings) for file in find_files(paths if isinstance(paths, list) else [paths], spark, [])]
    schema = spark.createDataFrame([], table).schema if table else None
    with prepare(spark, files, schema, settings, []) as prepared:
        frame = prepared.frame.toDF(*(f"c{at}" for at in range(len(prepared.schema))))
        shown = [F.col(name).cast("string") if kind == "timestamp" else name for name, kind in frame.dtypes]
        rows = [tuple(row) for row in frame.select(shown).collect()]
        assert prepared.rows == len(rows)
        return ", ".join(f"{one.name} {one.dataType.simpleString()}" for one in prepared.schema), rows


def refusal(spark, paths, table=None, **options):
    try:
        found = read(spark, paths, table, **options)
    except DataError as error:
        return str(error)
    raise AssertionError(f"not refused: {found}")
