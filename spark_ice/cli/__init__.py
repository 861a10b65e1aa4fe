"""The `spark-ice` command: parse, call, render."""
