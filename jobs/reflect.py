"""spark-submit jobs/reflect.py JOB.toml (conf/jobs/reflect.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("reflect")
