"""Generalised linear and mixed models, scored by the compiled solver."""
