"""Precision plans: the ops and parameters of one model that stay in float32."""
