"""Fixtures for testing code that uses DynamoDB."""
