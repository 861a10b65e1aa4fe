"""Who follows a table: each consumer's record, the pin that keeps its position from expiry, and its lag."""
