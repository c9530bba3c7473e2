"""The Forward tab: the forward process on an image."""
