"""The server's functions, in no dialect's terms. Routes call these and nothing below them."""
