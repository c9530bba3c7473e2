"""Exporting a scene to files that need no server."""
