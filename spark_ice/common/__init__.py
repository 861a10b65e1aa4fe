"""Small parts that know nothing of Spark or Iceberg: durations, results, the check of options, and retries."""
