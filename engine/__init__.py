"""The database itself: values, tables, planners and DynamoDB's operations."""
