from .base import BadInput, Invalid
from .checking import check

__all__ = ["BadInput", "Invalid", "check"]
