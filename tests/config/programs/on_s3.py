"""Tables on S3, with no hadoop-aws and no region anywhere. Arguments: endpoint, key, secret and bucket."""

import sys

from observe import ONE_CORE, note

from spark_ice import Lake
from spark_ice.config import S3, JdbcCatalog, Profile
from spark_ice.launch.doctor import run_checks
from spark_ice.launch.start import start_session

endpoint, key, secret, bucket = sys.argv[1:]


def catalog(name, secret=secret, bucket=bucket):
    s3 = S3(endpoint=endpoint, access_key_id=key, secret_access_key=secret)
    return JdbcCatalog(uri=f"jdbc:sqlite:../{name}.db", warehouse=f"s3://{bucket}/w", s3=s3)


catalogs = {"good": catalog("a"), "keys": catalog("b", secret="not-the-key"), "bucket": catalog("c", bucket="none")}
profile = Profile(catalogs=catalogs)
spark = start_session(profile, spark_conf=ONE_CORE)
spark.sql("CREATE TABLE n.t (x INT)")
note("insert", lambda: spark.sql("INSERT INTO n.t VALUES (1)") and spark.table("n.t").count())
note("orphans", lambda: Lake(spark).table("n.t").procedures.remove_orphan_files(dry_run=True).orphan_file_location)
note("doctor", lambda: {check.name: [check.status, check.message] for check in run_checks(profile)})
