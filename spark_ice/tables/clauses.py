"""The released path of `spark_ice.clauses`."""

from spark_ice.clauses import *  # noqa: F403
