"""Node models: the distribution of one node given its parents, and its evidence."""
