"""spark-submit jobs/debezium.py JOB.toml (conf/jobs/debezium.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("debezium")
