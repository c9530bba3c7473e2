"""The Reverse tab: the reverse process on an image."""
