"""Cross-validation, metrics and controls."""

from kinverify.evaluation.metrics import measure
from kinverify.evaluation.protocols import measure_model
from kinverify.evaluation.result import Result

__all__ = ["Result", "measure", "measure_model"]
