"""`ukemi serve`: the console and its API."""

from __future__ import annotations

from typing import Annotated

import typer

from ukemi._cli.output import needs_extra, printable


def command(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, put TLS in front.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8480,
) -> None:
    """Serve the web console and the JSON API. The first start prints a one-time login link."""
    with needs_extra("server"):
        from ukemi._console.server import serve
    from ukemi._listening import address_of, listen
    from ukemi._reviews.credentials import first_link
    from ukemi._reviews.people import ownerless_warning
    from ukemi._settings import settings
    from ukemi._tasks.submission import task_journal

    console = settings().console
    with listen("the console", host, port) as listener:
        journal, address = task_journal(), address_of(listener)
        print(printable(f"ukemi console on {address}, over the journal at {journal}"), flush=True)
        if first := first_link(journal):
            name, code = first
            print(f"Log in as {name} with this link, which works once:", flush=True)
            print(f"  {console.address if console.url else address}/login?code={code}", flush=True)
        else:
            print("For a new login link, run: ukemi users link NAME", flush=True)
        if warning := ownerless_warning(journal):
            print(warning, flush=True)
        if not console.url and address != console.address:
            print(
                f"Other links lead to {console.address} until you set `url` under [console] in ukemi.toml.", flush=True
            )
        serve(journal, listener)
