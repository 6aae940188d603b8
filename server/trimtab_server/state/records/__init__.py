"""Every kind of stored record. A field such as `job` or `node` holds the key of another record."""
