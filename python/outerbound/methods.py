"""The bounding methods by name, and their settings as the core takes them."""

from math import inf

from numpy.typing import DTypeLike

from outerbound import _core
from outerbound.arguments import is_double, seconds, thread_count, whole_number
from outerbound.errors import InputError
from outerbound.highs import Session
from outerbound.regions import Ball, Region

LINEAR_METHODS = ("ibp", "crown-ibp", "wong-kolter", "crown", "alpha-crown")
BOUND_METHODS = (*LINEAR_METHODS, "lp", "sdp")
CERTIFY_METHODS = (*BOUND_METHODS, "auto", "complete")


def job_options(
    region: Region,
    method: str,
    *,
    dtype: DTypeLike = "float32",
    steps: int | None = None,
    timeout: float | None = None,
    threads: int | None = None,
    rigorous: bool = True,
) -> _core.JobOptions:
    if method == "lp" and isinstance(region, Ball) and region.norm != inf:
        raise InputError(
            f"the method lp serves boxes and the norm inf, not the norm {region.norm:g}; "
            f"choose from {', '.join(LINEAR_METHODS)}"
        )
    return _core.JobOptions(
        method,
        -1 if steps is None else whole_number("steps", steps, 0, 10**6),
        is_double(dtype),
        rigorous,
        thread_count(threads),
        seconds(timeout),
        Session,
    )
