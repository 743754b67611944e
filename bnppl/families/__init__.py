"""One record for each family: its PyMC distribution, support, effect measure and row kernel."""
