"""The export of precomputed runs as a site that any file server can host."""
