import boto3


def count():
    return boto3.client("dynamodb").scan(TableName="owners", ConsistentRead=True)["Count"]
