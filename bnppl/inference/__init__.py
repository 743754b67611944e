"""The calls that learn a graph or its parameters from a model."""
