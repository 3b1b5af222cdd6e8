"""DynamoDB's limits, as AWS documents them unless a comment names another source."""

# Values and items
MAX_DIGITS = 38
MAX_EXPONENT = 125
MIN_EXPONENT = -130
MAX_ITEM_BYTES = 409_600
MAX_NAME_BYTES = 65_535
MAX_DEPTH = 31
"""The most maps and lists around a stored value (recorded on AWS: 32 are refused)."""
MAX_PARTITION_BYTES = 2048
MAX_SORT_BYTES = 1024

# Expressions and statements
MAX_EXPRESSION_BYTES = 4096
MAX_PLACEHOLDER_BYTES = 255
MAX_SUBSTITUTION_BYTES = 2 * 1024 * 1024
"""For the placeholders of one request together, with their names and values."""
MAX_IN_OPERANDS = 100
MAX_OPERATORS = 300
MAX_LIST_INDEX = 2**31 - 1
"""Known from emulators; AWS-checked tests show only that AWS refuses 14 digits."""
MAX_STATEMENT_LENGTH = 8192
MAX_BRANCHES = 50
"""The most gets and queries that one SELECT may split into."""
MAX_BRANCHES_PER_PAGE = 10
"""Recorded on AWS: a SELECT of 25 keys takes pages of 10, 10 and 5, whatever its `Limit`."""

# Reads, batches and transactions
READ_UNIT_BYTES = 4096
PAGE_BYTES = 1024 * 1024
MAX_SEGMENTS = 1_000_000
MAX_BATCH_GETS = 100
MAX_BATCH_WRITES = 25
MAX_BATCH_STATEMENTS = 25
MAX_BATCH_RESPONSE_BYTES = 16_000_000
"""Decimal, since AWS documents that of 100 items of 300 KB, 52 are returned."""
MAX_TRANSACTION_ACTIONS = 100
MAX_TRANSACTION_BYTES = 4 * 1024 * 1024

# Tables and streams
MAX_GLOBAL_INDEXES = 20
MAX_LOCAL_INDEXES = 5
MAX_KEYS_OF_A_KIND = 4
"""The most partition attributes of a global index, and the most sort attributes."""
MAX_PROJECTED_ATTRIBUTES = 100
MAX_CAPACITY_UNITS = 10**12
"""Known from emulators."""
MAX_TAGS = 50
MAX_POLICY_BYTES = 20_480
MAX_LISTED_STREAMS = 100
MAX_STREAM_RECORDS = 1000

# Vector indexes
MAX_VECTOR_INDEXES = 5
MAX_DIMENSIONS = 4096
MAX_INLINE_FILTERS = 18
MAX_TOP_K = 100
LEAST_VECTOR_BYTES = 1024
"""The least that a write is charged for each vector index that it changes (recorded on AWS)."""
