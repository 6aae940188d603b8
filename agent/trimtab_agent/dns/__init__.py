"""DNS for the service catalogue. It is imported only where `ports.dns` is set."""
