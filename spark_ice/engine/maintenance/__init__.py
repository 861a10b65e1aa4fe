"""What maintenance reads and does through Iceberg's Java API."""
