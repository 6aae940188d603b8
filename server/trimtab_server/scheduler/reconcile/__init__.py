"""Making what runs match what a job asks for."""
