"""Connects botocore to a database in this process. All use of its internals is in this package.

`clients` makes a client for one database, and `interception` redirects every client there is.
Both hand the calls to `transport`.
"""

try:
    import boto3  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("This needs boto3: pip install boto3") from error
