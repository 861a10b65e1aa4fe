"""Single operations on one table: definition, evolution, refs, reads and writes."""
