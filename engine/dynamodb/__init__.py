"""Everything that copies AWS: its PartiQL, its expression strings and its operations."""
