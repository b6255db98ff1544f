"""The installed metadata can lag behind this in a clone."""

__version__ = "0.8.0"
