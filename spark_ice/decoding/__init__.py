"""Turns records into typed rows without changing a value, for loads, streams and Debezium."""
