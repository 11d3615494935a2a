"""This package takes pandas columns and keys to Arrow, and brings results back. It imports no other in `dataframes`."""
