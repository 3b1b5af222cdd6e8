"""Everything that copies AWS: its operations, its PartiQL, and its messages.

Comments say how an oddity is known. "Recorded" means a published recording of AWS, chiefly the
Parity Suite's or the ack-api-quirks catalogue's. "AWS-checked tests" are those of ScyllaDB
Alternator, ExtendDB and AWS's emulator evaluation suite, whose authors ran them on AWS. What is
known only "from emulators" comes from dynalite, Dynoxide or moto, and is the least certain.
"""
