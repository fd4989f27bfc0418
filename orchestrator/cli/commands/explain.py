"""`podium explain`."""

import json
from typing import Annotated, Any

import typer

from orchestrator.cli.commands.pictures import (
    ImageFiles,
    UnreadablePicture,
    image_part,
    user_message,
)
from orchestrator.cli.connection import RequestFailed, connect
from orchestrator.cli.flags.common import (
    DEFAULT_ADDRESS,
    DEFAULT_MODELS_PATH,
    AddressText,
    ApiKey,
    ModelsPath,
    parse_address,
)
from orchestrator.cli.output import fail


def explain(
    model: Annotated[str, typer.Argument(help="A model, a gallery name or a GGUF file.")],
    text: Annotated[str, typer.Argument(help="The user's message.")],
    system: Annotated[str, typer.Option(help="A system message.")] = "",
    completion: Annotated[
        bool, typer.Option("--completion", help="The text is a raw prompt, not a message.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the reply of /v1/explain as JSON.")
    ] = False,
    models_path: ModelsPath = DEFAULT_MODELS_PATH,
    address: AddressText = DEFAULT_ADDRESS,
    api_key: ApiKey = "",
    images: ImageFiles = None,
) -> None:
    """Show the tokens that a model would read, and where each setting comes from."""
    from orchestrator.cli.commands.explain_view import print_explanation

    if system and completion:
        fail("A completion has no system message. Leave out --system or --completion.")
    if images and completion:
        fail("A completion has no pictures. Leave out --image or --completion.")
    try:
        parts = [image_part(file) for file in images or ()]
    except UnreadablePicture as error:
        fail(error)
    opening = [{"role": "system", "content": system}] if system else []
    messages = [*opening, user_message(text, parts)]
    body: dict[str, Any] = {"prompt": text} if completion else {"messages": messages}
    with connect(model, parse_address(address), models_path, api_key) as server:
        try:
            explanation = server.post("/v1/explain", body)
        except RequestFailed as error:
            fail(error)
    if as_json:
        print(json.dumps(explanation, indent=2))
    else:
        print_explanation(explanation)
