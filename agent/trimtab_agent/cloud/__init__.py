"""A cloud's metadata service, which is contacted only if the agent's config names the cloud."""
