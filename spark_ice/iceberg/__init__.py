"""The kit's model of a valid Iceberg table: its state, its column types, and its partition and sort fields."""
