"""TPC's queries as Spark's own test jar spells them, and TPC-H's data. Both are fetched or made at run time."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.stack.services.software import Jars

QUERY_JAR = Jars("tpc-queries", alone=("org.apache.spark:spark-sql_2.13:4.1.4:tests",))
TPCH_TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")


def queries(suite):
    """By their names, in order. `suite` is `tpch` or `tpcds`."""
    with zipfile.ZipFile(next(QUERY_JAR.path().glob("*.jar"))) as jar:
        paths = [path for path in jar.namelist() if re.fullmatch(rf"{suite}/q\d+\w?\.sql", path)]
        paths.sort(key=lambda path: (int(re.search(r"\d+", path)[0]), path))
        return {Path(path).stem: jar.read(path).decode() for path in paths}


def tpch_files(folder, scale):
    tool = Path(sys.executable).with_name("tpchgen-cli")
    subprocess.run([tool, "parquet", "--quiet", f"--scale-factor={scale}", f"--output-dir={folder}"], check=True)
    return {table: folder / f"{table}.parquet" for table in TPCH_TABLES}
