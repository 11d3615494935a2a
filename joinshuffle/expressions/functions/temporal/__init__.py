"""Implements the functions of dates, times and intervals."""
