"""Settings that both ends of a worker's channel must agree on."""

MAX_MESSAGE_BYTES = 256 * 1024 * 1024

CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
)
# Over a network, each end pings, so that it notices when the other has gone without a word.
KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
)

ERROR_DETAILS = "podium-error-bin"  # the trailing metadata that holds an ErrorDetails
TOKEN_VARIABLE = "PODIUM_WORKER_TOKEN"
LISTENING = "INFO Listening on port "  # how the line starts that a worker on TCP prints
LLAMA_LOG_PREFIX = "llama.cpp: "  # marks the lines of a worker's log that are only for --debug
FETCH_LOG_PREFIX = "fetch: "  # marks the INFO lines that are shown without --debug


def credential(token: str) -> tuple[str, str]:
    return "authorization", f"Bearer {token}"
