"""Operators: each turns streams of batches into a stream of batches, within one task."""
