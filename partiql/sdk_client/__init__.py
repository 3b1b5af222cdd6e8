"""boto3 clients that reach a database in this process, without a socket."""

try:
    import boto3  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("This needs boto3: pip install boto3") from error
