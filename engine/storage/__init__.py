"""Ordered key spaces with transactions, in memory and on file."""
