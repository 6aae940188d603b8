"""What the drivers share whose tasks are processes of the host: raw_exec, exec and java."""
