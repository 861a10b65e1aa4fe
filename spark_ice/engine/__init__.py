"""Runs SQL and translates errors. Once Spark runs, the only home of JVM objects and of version differences."""
