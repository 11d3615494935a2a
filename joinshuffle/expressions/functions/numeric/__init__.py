"""Arithmetic and the functions of numbers."""
