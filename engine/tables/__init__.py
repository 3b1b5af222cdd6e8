"""Tables on a store: schemas, the read loop and the write path."""
