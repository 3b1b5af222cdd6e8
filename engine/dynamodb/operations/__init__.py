"""DynamoDB's operations: requests in, responses out."""
