"""Implements arithmetic and the functions of numbers."""
