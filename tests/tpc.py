"""TPC's queries as Spark's own test jar spells them, and its data. Both are fetched or made at run time."""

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


def data(suite, scale, folder):
    """The Parquet file of each table."""
    tool = Path(sys.executable).with_name("tpcgen-cli")
    subprocess.run([tool, suite, "parquet", "--quiet", f"--scale-factor={scale}", f"--output-dir={folder}"], check=True)
    return {path.stem: str(path) for path in sorted(folder.glob("*.parquet")) if path.stem != "dbgen_version"}
