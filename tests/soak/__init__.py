"""The torture run: every kind of job at once on shared tables, while jobs, the catalog and the store fail."""
