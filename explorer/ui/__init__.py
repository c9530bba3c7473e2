"""The Gradio page, built from the views."""
