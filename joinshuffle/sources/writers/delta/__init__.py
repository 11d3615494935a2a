"""This package writes Delta tables. Start at `delta_transaction`, which alone uses deltalake, on the client."""
