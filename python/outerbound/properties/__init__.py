"""Unsafe sets: reading them, handing them to the search, and checking a point against them."""
