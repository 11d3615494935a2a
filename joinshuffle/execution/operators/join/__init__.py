"""These algorithms join one partition. Start at `spilling_join`, which falls back to disk by measured bytes.

They may import the other operators.
"""
