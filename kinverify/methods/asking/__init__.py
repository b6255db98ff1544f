"""What a fitted model answers about photographs: `verify` and `search`."""
