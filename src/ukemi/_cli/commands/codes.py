from __future__ import annotations

from typing import Annotated

import typer

from ukemi._cli.output import AsJson, print_json, print_table


def command(
    containing: Annotated[str, typer.Argument(help="Only codes that contain this, such as TOOL or timeout.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the error codes, your own included."""
    from ukemi._diagnosis.catalogue import CODES
    from ukemi._settings import settings

    every = (*CODES.values(), *settings().own_rules.codes.values())
    codes = [code for code in every if containing.upper() in code.name]
    if as_json:
        print_json([code.to_dict() for code in codes])
    else:
        rows = ((code.name, code.kind, code.severity, code.causes[0], code.meaning) for code in codes)
        print_table(("code", "kind", "severity", "cause", "meaning"), rows, empty=f"No code contains {containing!r}.")
