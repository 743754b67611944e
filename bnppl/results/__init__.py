"""The layout of results, their files and their summaries."""
