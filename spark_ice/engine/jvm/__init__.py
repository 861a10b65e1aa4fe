"""Iceberg's Java objects: snapshots, manifests, scans and evolution."""
