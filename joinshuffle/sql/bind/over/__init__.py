"""This package binds window functions. Of `bind`, it may import `groups`."""
