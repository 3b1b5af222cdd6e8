"""File readers and writers, and import, export and copy. Nothing here prints or asks."""
