"""spark-submit jobs/replicate.py JOB.toml (conf/jobs/replicate.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("replicate")
