"""Rigorous bounds on what a neural network can do when its input is perturbed."""

from outerbound import launch  # noqa: F401

# isort: split

from outerbound import equilibrium_queries  # noqa: F401 (registers MonDEQ with the compute calls)
from outerbound.attacks import attack
from outerbound.bounding import bounds
from outerbound.certification import certify
from outerbound.deviations import deviation
from outerbound.distortions.distortion import Distortion
from outerbound.equilibrium import MonDEQ
from outerbound.errors import Error
from outerbound.network import Network, load
from outerbound.properties.property import Property
from outerbound.properties.vnnlib import load_property
from outerbound.radii import radius
from outerbound.regions import Ball, Box
from outerbound.sensitivity import lipschitz
from outerbound.training.loss import robust_loss
from outerbound.training.trainer import train
from outerbound.verification import verify

__version__ = "0.1.0"

__all__ = [
    "Ball",
    "Box",
    "Distortion",
    "Error",
    "MonDEQ",
    "Network",
    "Property",
    "attack",
    "bounds",
    "certify",
    "deviation",
    "lipschitz",
    "load",
    "load_property",
    "radius",
    "robust_loss",
    "train",
    "verify",
]
