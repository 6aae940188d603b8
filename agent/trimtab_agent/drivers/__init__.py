"""What runs tasks: Docker, Podman, and plain processes."""
