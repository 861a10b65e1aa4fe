"""spark-submit jobs/summarize.py JOB.toml (conf/jobs/summarize.toml is an example)."""

from spark_ice.runner import main

if __name__ == "__main__":
    main("summarize")
