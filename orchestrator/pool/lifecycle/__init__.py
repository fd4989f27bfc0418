"""A replica's life: its supervisor, and the back-off and quarantine that follow crashes."""
