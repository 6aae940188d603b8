"""`trimtab alloc`."""
