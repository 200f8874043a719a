"""`amp.diagnose`: finds why half precision fails for a model, and a plan that mends it."""

from oarlock.diagnosis.api import diagnose

__all__ = ["diagnose"]
