"""The store: trials, winners, pins and misses, in SQLite or PostgreSQL."""
