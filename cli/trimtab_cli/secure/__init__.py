"""`trimtab init`: what a secure cluster needs before its first start."""
