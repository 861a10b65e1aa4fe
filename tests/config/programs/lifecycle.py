"""One process that connects again and again. Arguments: a REST catalog's URL and its secret."""

import os
import shutil
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
from observe import ONE_CORE, note
from pyspark.sql import SparkSession

from spark_ice import Lake, config
from spark_ice.config import Profile
from spark_ice.errors import ServiceError
from spark_ice.launch.doctor import run_checks
from spark_ice.launch.preflight import check_session
from spark_ice.launch.start import start_session

url, secret = sys.argv[1:]
embedded = Profile.embedded("../my lake é 数据")
rest = config.RestCatalog(uri=url, client_id="me", client_secret=secret)
first = Profile(catalogs={**embedded.catalogs, "rest": rest}, spark={"spark.sql.session.timeZone": "Asia/Kathmandu"})
with_ui = {**ONE_CORE, "spark.ui.enabled": "true", "spark.ui.port": "0"}


def values(spark):
    return sorted(row.x for row in spark.sql("SELECT x FROM n.t").collect())


def poll_rest(spark):
    end = time.monotonic() + 20
    while time.monotonic() < end:
        found = [row[0] for row in spark.sql("SHOW NAMESPACES IN rest").collect()]
        time.sleep(1)
    return found


def ask_frozen(spark):
    began = time.monotonic()
    try:
        Lake(spark).sql("SHOW TABLES IN rest.frozen").collect()
    except ServiceError as error:
        return [str(error), time.monotonic() - began]


def derived(spark):
    clone = SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession())
    return [values(each) for each in (spark, spark.newSession(), clone.newSession())]


def doctor(profile):
    return {f"{check.name} {check.status}": check.message for check in run_checks(profile)}


a = start_session(first, spark_conf=with_ui)
polling = ThreadPoolExecutor().submit(poll_rest, a)
note("first statement", lambda: a.sql("CREATE TABLE n.t AS SELECT 1L AS x") and values(a))
waiting = ThreadPoolExecutor().submit(ask_frozen, a)
note("same again", lambda: start_session(first, spark_conf=with_ui) is a)
config.pyiceberg_catalog(first).load_table("n.t").append(pa.table({"x": [2]}))
note("after another writer", lambda: values(a))
note("failed query", lambda: a.sql("SELECT raise_error('on purpose')").collect())
note("defaults", lambda: [a.conf.get(key) for key in ("spark.driver.host", "spark.sql.shuffle.partitions")])
note("ui", lambda: urllib.request.urlopen(f"{a.sparkContext.uiWebUrl}/environment/").read().decode())
note("command line", lambda: a.sparkContext._gateway.proc.args)

a.sql("USE n")
b = start_session(Profile.embedded("../b"), spark_conf=ONE_CORE)
# Unlike a query, a call like this runs with the first session as the active one.
b._jsparkSession.sessionState().catalogManager().catalog("local")
b.range(7, 8).toDF("x").write.saveAsTable("n.t", format="iceberg")
note("current namespace", lambda: a.sql("SELECT current_catalog(), current_schema()").first())
note("two warehouses", lambda: [derived(a), derived(b)])
note("leaks", lambda: [b.conf.get("spark.sql.session.timeZone"), b.conf.get("spark.sql.catalog.rest", None)])
note("other jars", lambda: start_session(Profile(catalogs=embedded.catalogs, kafka=True)))
note("other master", lambda: start_session(embedded, spark_conf={"spark.master": "local[2]"}))
note("other memory", lambda: start_session(embedded, spark_conf={"spark.driver.memory": "777m"}))
shutil.rmtree("../b")
note("made again", lambda: start_session(Profile.embedded("../b")).sql("SHOW NAMESPACES").collect())

note("doctor", lambda: doctor(embedded))
wrong = config.RestCatalog(uri=url, client_id="me", client_secret="not-the-secret")
blocked = config.HadoopCatalog(warehouse="../seen.json/warehouse")
note("doctor on faults", lambda: doctor(Profile(catalogs={"wrong": wrong, "blocked": blocked})))
note("long job", polling.result)
note("frozen", lambda: waiting.result(60))

a.stop()
note("stopped", lambda: check_session(a))
note("bad setting", lambda: start_session(embedded, spark_conf={**ONE_CORE, "spark.sql.shuffle.partitions": "many"}))
again = start_session(embedded, spark_conf=ONE_CORE)
note("after stop", lambda: [values(again), again.conf.get("spark.sql.catalog.rest", None)])
note("litter", os.listdir)
