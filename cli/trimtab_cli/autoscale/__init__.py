"""`trimtab autoscale`: services that add and remove nodes as `trimtab capacity` advises."""
