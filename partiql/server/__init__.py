"""DynamoDB's wire protocol over HTTP."""
