"""`podium cancel` and `podium stop`."""

from typing import Annotated

import typer

from orchestrator.cli.connection import Connection, RequestFailed
from orchestrator.cli.flags.common import DEFAULT_ADDRESS, AddressText, ApiKey, parse_address
from orchestrator.cli.output import fail, printable


def cancel(
    request_id: Annotated[
        str, typer.Argument(metavar="ID", help="The request's id, as `podium ps` shows it.")
    ],
    address: AddressText = DEFAULT_ADDRESS,
    api_key: ApiKey = "",
) -> None:
    """Cancel a request in flight. Its client gets an error."""
    server = Connection(parse_address(address), api_key=api_key)
    _order(server, "/backend/cancel", {"id": request_id})


def stop(
    model: Annotated[str, typer.Argument(help="The model's name.")],
    wait: Annotated[bool, typer.Option("--wait", help="Let its requests finish first.")] = False,
    address: AddressText = DEFAULT_ADDRESS,
    api_key: ApiKey = "",
) -> None:
    """Unload a model at once, and cancel its requests."""
    server = Connection(parse_address(address), model, api_key)
    _order(server, "/backend/shutdown", {"force": not wait})


def _order(server: Connection, path: str, body: dict[str, object]) -> None:
    try:
        print(printable(server.post(path, body)["message"]))
    except RequestFailed as error:
        fail(error)
