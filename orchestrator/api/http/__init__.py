"""Request bodies, error replies and streamed responses, in no one dialect's terms."""
