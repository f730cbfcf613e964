"""Rigorous bounds on what a neural network can do when its input is perturbed."""

from outerbound.errors import Error
from outerbound.properties.property import Property
from outerbound.properties.vnnlib import load_property

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Property",
    "load_property",
]
