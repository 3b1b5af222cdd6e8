"""Shows results and messages on a terminal, or in a file or pipe."""
