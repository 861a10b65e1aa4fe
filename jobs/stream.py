"""spark-submit jobs/stream.py JOB.toml (conf/jobs/stream.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("stream")
