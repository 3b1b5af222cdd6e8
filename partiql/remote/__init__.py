"""Real DynamoDB and compatible endpoints, as a source."""
