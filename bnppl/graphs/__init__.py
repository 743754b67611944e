"""Constraints on graphs, and functions that depend only on a graph."""
