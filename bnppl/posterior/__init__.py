"""The parameter posterior of a DAG, and queries on it: effects, simulation and prediction."""
