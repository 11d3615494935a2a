"""This package computes window functions over sorted rows, which it cuts into stretches of whole partitions."""
