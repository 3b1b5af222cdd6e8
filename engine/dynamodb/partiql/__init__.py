"""PartiQL as DynamoDB runs it: the statement cache, refusals, reads and writes."""
