"""Nomad's HTTP API, a module a resource. `app.build_api` puts their routes together."""
