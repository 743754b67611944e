"""Errors, validation, typing, random state, progress, threads and compilation."""
