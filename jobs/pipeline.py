"""spark-submit jobs/pipeline.py JOB.toml (conf/jobs/pipeline.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("pipeline")
