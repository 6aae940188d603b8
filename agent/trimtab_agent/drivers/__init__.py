"""What runs tasks: Docker, and plain processes."""
