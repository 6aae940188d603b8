"""`trimtab job`."""
