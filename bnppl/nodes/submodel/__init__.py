"""User-defined PyMC nodes: their models, their evidence, and draws of their parameters."""
