"""Output processing: it turns a model's tokens into the reply. No I/O.

Each filter has `feed(text)` and `finish()`. However the text is cut into chunks, what they
return adds up to the same reply, and they hold back only what could still be cut.
"""
