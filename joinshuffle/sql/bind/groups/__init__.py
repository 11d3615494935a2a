"""This package binds GROUP BY and the aggregates of a query block."""
