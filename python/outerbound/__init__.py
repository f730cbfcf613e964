"""Rigorous bounds on what a neural network can do when its input is perturbed."""

from outerbound.errors import Error

__version__ = "0.1.0"

__all__ = [
    "Error",
]
