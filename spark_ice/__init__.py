"""Apache Iceberg on PySpark, safe to run in production."""
