"""The rules of the depths `metadata`, `manifests` and `files`, by the part of the table that they judge."""
