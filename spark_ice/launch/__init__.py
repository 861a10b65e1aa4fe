"""Finds Java, Spark and the jars, starts a session, and says what is wrong with a set-up."""
