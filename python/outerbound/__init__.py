"""Rigorous bounds on what a neural network can do when its input is perturbed."""

from outerbound.errors import Error

__all__ = [
    "Error",
]
