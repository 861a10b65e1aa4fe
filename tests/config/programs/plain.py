"""A session that was started by hand, without Iceberg."""

import zipfile

from observe import ONE_CORE, note
from pyspark.sql import SparkSession

from spark_ice.config import Profile
from spark_ice.launch.preflight import check_session
from spark_ice.launch.start import start_session

spark = SparkSession.builder.config(map={**ONE_CORE, "spark.ui.enabled": "false"}).getOrCreate()
note("connect", lambda: start_session(Profile.embedded("lake")))
note("adopt", lambda: check_session(spark))

with zipfile.ZipFile("iceberg-spark-runtime-3.4_2.12-1.10.0.jar", "w") as jar:
    jar.writestr("org/apache/iceberg/spark/SparkCatalog.class", "")
java = spark._jvm.java
java.lang.Thread.currentThread().getContextClassLoader().addURL(java.io.File(jar.filename).toURI().toURL())
note("unfit jar", lambda: check_session(spark))
