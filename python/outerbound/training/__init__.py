"""Training on the bound of the worst cross-entropy."""
