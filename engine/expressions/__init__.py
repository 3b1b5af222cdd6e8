"""What conditions, operands, updates and projections mean, for every front end."""
