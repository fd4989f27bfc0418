"""The ways of calling tools, behind the `ToolCalling` interface of `calling.py`. No I/O."""
