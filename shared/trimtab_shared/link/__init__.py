"""The link between an agent and the server: one WebSocket, dialled by the agent."""
