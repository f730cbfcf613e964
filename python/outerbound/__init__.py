"""Rigorous bounds on what a neural network can do when its input is perturbed."""

from outerbound.errors import Error
from outerbound.network import Network, load
from outerbound.properties.property import Property
from outerbound.properties.vnnlib import load_property
from outerbound.verification import verify

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Network",
    "Property",
    "load",
    "load_property",
    "verify",
]
