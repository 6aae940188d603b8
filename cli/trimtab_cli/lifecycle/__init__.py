"""`trimtab lifecycle`: draining nodes for an autoscaling group's hooks, from one place."""
