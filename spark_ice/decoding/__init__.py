"""Turns records and files into typed rows, for the loader, streams and Debezium. It commits nothing.

Decoders are SQL that never fails its query: a value that would change comes out as NULL, or with a reason. What
counts as a change is set by `options.Strictness`.

- `scalars`: text and counts to numbers and times, at each strictness.
- `json_text`: the parsing of JSON. `json_records` judges a stream's records against a schema.
- `converter`, `conversions`: the columns of files to those of a table, exactly.
- `files`: finding files, and reading each format.

A format of a stream's records is a module like `json_records`: it gives the typed row, and the reason if there is
one to refuse it.
"""
