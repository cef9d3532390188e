"""The messages between a device and a server."""
