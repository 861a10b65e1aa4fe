"""What the kit stores in tables: the names that it takes, and the versioned text of its records."""
