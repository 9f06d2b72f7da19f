"""The tables, one module for each subject. Names start with `ukemi_`, so that a database can be shared.

Times are seconds since the epoch.
"""

from sqlalchemy import Column, Integer, MetaData, Table

metadata = MetaData()

journal_format = Table("ukemi_format", metadata, Column("number", Integer, primary_key=True, autoincrement=False))
