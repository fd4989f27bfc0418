"""One worker: starting its process, choosing its backend, calling it and watching it."""
