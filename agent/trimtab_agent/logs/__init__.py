"""Tasks' output on its way into `alloc/logs`."""
