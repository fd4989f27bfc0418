"""What happens to an HTTP connection below ASGI, where the app cannot see it."""

from orchestrator.cli.protocol.guard import GuardedProtocol
from orchestrator.cli.protocol.upgrades import NoUpgradeProtocol


class HttpProtocol(NoUpgradeProtocol, GuardedProtocol):
    """uvicorn's protocol, with all that Podium adds to it."""
