"""Items and values in DynamoDB's JSON form."""

from typing import Any

Value = dict[str, Any]
Item = dict[str, Value]
