"""The flags that commands take, by topic, and the environment variables behind them."""
