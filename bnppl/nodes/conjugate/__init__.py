"""Nodes with closed-form scores: probability tables, Gaussians and conditional Gaussians."""
