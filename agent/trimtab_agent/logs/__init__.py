"""Collection of tasks' output into `alloc/logs`."""
