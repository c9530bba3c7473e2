"""The maths: one function for each equation, in the notation of docs/maths.md."""
