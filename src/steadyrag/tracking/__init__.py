"""Sends runs and comparisons to Weights & Biases, where the recipe asks for that."""

from steadyrag.tracking.client import check
from steadyrag.tracking.comparisons import send_comparison
from steadyrag.tracking.tracker import Tracker, tracked

__all__ = ["Tracker", "check", "send_comparison", "tracked"]
