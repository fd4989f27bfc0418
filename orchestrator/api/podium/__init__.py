"""Podium's own routes: administration, the doctor, health and the web page."""
