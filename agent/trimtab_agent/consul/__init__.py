"""Services in Consul, and Consul in templates. It is imported only if `consul.address` is set."""
