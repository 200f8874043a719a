"""Paddle's raw ops as functions. `exchange.mappings` is the table that says what each one means."""

import oarlock.exchange.mappings  # noqa: F401
