"""Spark's plans and expressions."""
