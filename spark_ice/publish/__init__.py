"""The second primitive: add exactly what was audited to a branch, as one snapshot, once."""
