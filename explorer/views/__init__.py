"""Settings in, scene out: one module for each view. Nothing here knows of Gradio."""
