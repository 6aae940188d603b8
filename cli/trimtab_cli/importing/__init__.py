"""`trimtab import`: from a running Nomad to this cluster."""
