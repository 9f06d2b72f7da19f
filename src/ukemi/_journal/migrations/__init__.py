"""One module for each format, `mNNNN_subject.py`, with an `upgrade()` of Alembic operations. None is ever edited."""
