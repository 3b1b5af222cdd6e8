"""PartiQL as DynamoDB runs it: validation, plans and paging.

Most refusals, their wording and their order were recorded on AWS; the rest are inferred from those.
"""
