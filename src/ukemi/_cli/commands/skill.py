from __future__ import annotations

from importlib import resources


def command() -> None:
    """Print a SKILL.md that teaches a coding agent to recover from failures. Save it as error-recovery/SKILL.md."""
    print(resources.files(__package__).joinpath("SKILL.md").read_text(encoding="utf-8"), end="")
