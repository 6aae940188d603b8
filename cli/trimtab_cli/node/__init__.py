"""`trimtab node`."""
