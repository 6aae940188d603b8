"""The server: it decides where everything runs."""
