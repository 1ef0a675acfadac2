"""The published experiments: their runs and records, and the tables and figures made of them."""
