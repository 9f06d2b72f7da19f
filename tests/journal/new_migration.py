"""Writes the next migration from what the tables have gained: `python -m tests.journal.new_migration SUBJECT`.

Table names after the subject keep it to those tables. Read what it writes.
"""

import subprocess
import sys
from pathlib import Path

from alembic.autogenerate import produce_migrations, render_python_code
from alembic.migration import MigrationContext
from sqlalchemy import TypeDecorator, create_engine

from ukemi._journal import migrations, schema

TEMPLATE = '''"""Format {number}: {subject}."""

import sqlalchemy as sa
from alembic import op


def upgrade() -> None:
{body}
'''


def plain_type(kind, item, _):
    """A migration never changes, so it names no type of ours."""
    return f"sa.{type(item.impl).__name__}()" if kind == "type" and isinstance(item, TypeDecorator) else False


def main(subject, *tables):
    names = schema.migration_names()
    with create_engine("sqlite://").begin() as connection:
        schema.migrate(connection, names)
        changes = produce_migrations(MigrationContext.configure(connection), schema.whole_schema()).upgrade_ops
    changes.ops = [change for change in changes.ops if not tables or change.table_name in tables]
    if not changes.ops:
        sys.exit("The tables and the migrations already agree.")
    lines = render_python_code(changes, render_item=plain_type).splitlines()
    body = "\n".join(line for line in lines if "###" not in line)
    path = Path(migrations.__path__[0], f"m{len(names) + 1:04}_{subject}.py")
    path.write_text(TEMPLATE.format(number=len(names) + 1, subject=subject.replace("_", " "), body=body))
    subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", path], check=True)
    print(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
