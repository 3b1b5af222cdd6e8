"""What AWS may do to a caller: throttling, lag, short pages, other orders and waiting."""
