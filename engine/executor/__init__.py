"""The operators that run a plan of the extended dialect."""
