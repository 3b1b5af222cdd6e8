"""From the tree of a statement in the extended dialect to the operators that run it."""
