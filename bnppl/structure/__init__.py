"""Structure sampling and search. Both use only local scores, never the data."""
