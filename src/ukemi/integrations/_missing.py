from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(package: str) -> Iterator[None]:
    """Goes around a framework's imports."""
    try:
        yield
    except ImportError as error:
        said = f"this integration needs a current release of {package} ({error}): pip install --upgrade {package}"
        raise type(error)(said, name=error.name) from error
