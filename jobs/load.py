"""spark-submit jobs/load.py JOB.toml (conf/jobs/load.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("load")
