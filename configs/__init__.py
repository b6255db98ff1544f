"""The presets, shipped as `kinverify.configs`."""
