"""Implements the functions of lists, maps and structs."""
