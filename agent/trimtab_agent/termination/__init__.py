"""Emptying a node whose host is going away: on a cloud's notice, or when the agent shuts down."""
