"""Rows in flight: batches of Arrow arrays, their encodings and their wire form."""
