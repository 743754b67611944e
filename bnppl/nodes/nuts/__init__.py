"""NUTS for the parameters of one node, and its evidence by bridge sampling."""
