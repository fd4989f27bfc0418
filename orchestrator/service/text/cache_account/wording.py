"""An account in words. It goes to the log, so it quotes nothing of a prompt."""

import json

from orchestrator.events import CacheAccount, MissCause, PromptPlace

SHOWN_CHARS = 64  # of a role or a tool's name, which a client chooses


def summary(account: CacheAccount) -> str:
    sentences = [
        f"Of the prompt's tokens, {account.memory_tokens:,} come from memory, "
        f"{account.disk_tokens:,} from disk, and {account.read_tokens:,} are read anew."
    ]
    if difference := account.difference:
        sentences.append(
            f"It first differs from that of request {difference.earlier_request_id} "
            f"{_where(difference.place)} (token {difference.token:,})."
        )
    if num_tokens := account.missed_tokens.get(MissCause.EVICTED):
        sentences.append(
            f"{num_tokens:,} that were read before have been evicted, or lost with a worker."
        )
    if num_tokens := account.missed_tokens.get(MissCause.NO_CHECKPOINT):
        sentences.append(f"{num_tokens:,} are in the cache, but there is no checkpoint after them.")
    return " ".join(sentences)


def _where(place: PromptPlace) -> str:
    if place.tool is not None:
        return f"in the definition of the tool {json.dumps(place.tool[:SHOWN_CHARS])}"
    at = "" if place.position is None else f"at character {place.position:,}"
    if place.message is None:
        return at or "in the template's own text"
    role = json.dumps((place.role or "")[:SHOWN_CHARS])[1:-1]
    return f"in message {place.message} ({role}) {at}".rstrip()
