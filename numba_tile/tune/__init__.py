"""Finds the fastest of a kernel's configurations by trying them all."""

from .automatic import TunedKernel
from .search import Measurement, TuningResult, exhaustive_search

__all__ = ["Measurement", "TunedKernel", "TuningResult", "exhaustive_search"]
