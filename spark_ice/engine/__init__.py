"""Starts Spark, runs SQL and translates JVM errors: the only home of py4j and of version differences."""
