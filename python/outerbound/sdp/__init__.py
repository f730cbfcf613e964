"""Polynomial optimisation by semidefinite relaxation, with proven bounds.

Only the names below are public. The other modules serve `method="sdp"`, `lipschitz` and `MonDEQ`.
"""

from outerbound.sdp.hierarchy import Solution, maximize, minimize
from outerbound.sdp.polynomial import Polynomial, variables

__all__ = ["Polynomial", "Solution", "maximize", "minimize", "variables"]
