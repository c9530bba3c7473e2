"""The Generate tab: sampling from noise, conditioned on a prompt."""
