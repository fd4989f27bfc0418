"""Compiles llama.cpp for this machine's GPU, and says what an installed build can use.

`make run` starts here before anything is installed, so it imports only the standard library.
"""
