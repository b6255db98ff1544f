"""Arguments, messages and exit status."""
