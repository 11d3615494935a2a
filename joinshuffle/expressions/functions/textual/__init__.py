"""The functions of text."""
