"""One trainer, and its data sources."""
