"""The durable record of effects, tasks and events, on SQLite or Postgres.

This file imports nothing, so that `codec` and `processes` can be used without loading SQLAlchemy.
"""
