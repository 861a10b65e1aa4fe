"""Reflections on logical views and their joins, and materialized views that answer their own queries."""
