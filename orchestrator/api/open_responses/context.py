"""One request's dealings with the store: what it names is read, and its response is kept."""

from orchestrator.api.http.bodies import Json, validated
from orchestrator.api.http.encoding import json_bytes
from orchestrator.api.http.limits import check_request
from orchestrator.api.open_responses.items import InputItem
from orchestrator.api.open_responses.requests import ResponseBody
from orchestrator.api.open_responses.store import ResponseStore, StoredResponse, StoredTurn
from orchestrator.api.settings import Limits
from orchestrator.caller import current_caller
from orchestrator.errors import InvalidRequest
from orchestrator.notice import Notice, NoticeCode


class PreviousResponseGone(InvalidRequest):
    code = "previous_response_not_found"


class ItemGone(InvalidRequest):
    code = "item_not_found"


class ResponseContext:
    def __init__(self, data: Json, store: ResponseStore, limits: Limits) -> None:
        if isinstance(items := data.get("input"), list):
            _check_count(len(items), limits)  # before validation, which is far slower
        self.body = body = validated(ResponseBody, data)
        self._store, self._key_name = store, current_caller().key_name
        self._earlier = self._earlier_turn()
        self._referenced: set[str] = set()
        self._own = [self._resolved(item, f"input[{n}]") for n, item in enumerate(body.items)]
        history = self._earlier.history() if self._earlier else []
        _check_count(len(history) + len(self._own), limits)
        earlier = [InputItem.model_validate_json(item) for item in history]
        request, self.toolbox = body.translate(earlier, self._own)
        self.request = check_request(limits, request)

    def check_author(self) -> None:
        """Before the prompt is shown. Any key may continue a response, but not read its input."""
        if self._earlier and self._earlier.author != self._key_name:
            raise InvalidRequest(
                "The previous response holds another key's text, which cannot be shown. "
                "Use that key, or send the whole conversation as input.",
                param="previous_response_id",
            )

    def keep(self, response: Json) -> None:
        """If it cannot be kept, the response is changed to say so."""
        if not self.body.store:
            return
        asked = [item.model_dump_json(exclude_unset=True).encode() for item in self._own]
        output = {item["id"]: json_bytes(item) for item in response["output"]}
        turn = StoredTurn(self._earlier, [*asked, *output.values()], self._key_name)
        stored = StoredResponse(json_bytes(response), turn, output)
        if not self._store.add(response["id"], stored):
            message = f"The conversation is too large to be stored. {self._store.terms}"
            response["store"] = False
            response["warnings"] += (Notice(NoticeCode.NOT_STORED, message),)

    def _earlier_turn(self) -> StoredTurn | None:
        if not (identifier := self.body.previous_response_id):
            return None
        if stored := self._store.get(identifier):
            return stored.turn
        raise PreviousResponseGone(
            f"The previous response {identifier[:80]!r} was not found. {self._store.terms} "
            "Send the whole conversation as input instead.",
            param="previous_response_id",
        )

    def _resolved(self, item: InputItem, param: str) -> InputItem:
        if item.kind != "item_reference":
            return item
        if item.id in self._referenced:  # or a small body could stand for a huge one
            raise InvalidRequest(f"{param} names an item again. Name each once.", param=param)
        self._referenced.add(item.id)
        if found := self._store.item(item.id):
            return InputItem.model_validate_json(found)
        raise ItemGone(
            f"The item {item.id[:80]!r} was not found. {self._store.terms} "
            "Send the item itself instead.",
            param=f"{param}.id",
        )


def _check_count(num_items: int, limits: Limits) -> None:
    if num_items > limits.max_messages:
        raise InvalidRequest(
            f"The conversation has {num_items} items, and the limit is {limits.max_messages}. "
            "Send fewer, or raise --max-messages.",
            param="input",
        )
