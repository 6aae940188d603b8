"""`trimtab acl`."""
