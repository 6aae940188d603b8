"""Measured use. Read it through `ControlPlane.use`, a `MeasuredUse`."""
