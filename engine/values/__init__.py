"""The data model: DynamoDB's ten types, their limits, order and stored form."""
