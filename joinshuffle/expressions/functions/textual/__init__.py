"""Implements the functions of text."""
