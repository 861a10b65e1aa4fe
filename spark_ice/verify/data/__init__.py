"""The depths `footers` and `rows`, which open data and delete files. Shallower runs never load these."""
