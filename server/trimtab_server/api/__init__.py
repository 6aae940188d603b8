"""Nomad's HTTP API, with one module for each resource. `app.build_api` joins their routes."""
