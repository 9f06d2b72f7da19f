from tests.databases import journal, journal_location, postgres, postgres_location, sqlite_location  # noqa: F401
