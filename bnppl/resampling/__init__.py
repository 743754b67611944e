"""Repeated structure learning: on replicates of the data, and under other settings."""
