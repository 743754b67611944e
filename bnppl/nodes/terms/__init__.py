"""Terms of a regression beyond the linear: smooths, interactions and group means."""
