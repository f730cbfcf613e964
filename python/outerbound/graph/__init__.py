"""Networks in the form that the core computes with."""
