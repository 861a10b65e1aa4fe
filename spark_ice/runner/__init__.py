"""Typed job files, run once or on an interval, by `spark-ice run` or `spark-submit`."""

from spark_ice.runner.files import load_job
from spark_ice.runner.job import Context, Job
from spark_ice.runner.loop import main, run_job

__all__ = ["Context", "Job", "load_job", "main", "run_job"]
