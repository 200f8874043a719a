"""Whole toolkits, run by their own scripts under Oarlock and under real Paddle."""
