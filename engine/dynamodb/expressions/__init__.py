"""The classic API's expression strings and legacy parameters, as the shared nodes."""
