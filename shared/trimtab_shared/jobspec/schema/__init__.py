"""Every key of a job: its name in HCL, its name in JSON, and what it holds."""
