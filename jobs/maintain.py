"""spark-submit jobs/maintain.py JOB.toml (conf/jobs/maintain.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("maintain")
