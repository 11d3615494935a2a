"""What a query is: types, expressions, nodes and distributions. All immutable."""
