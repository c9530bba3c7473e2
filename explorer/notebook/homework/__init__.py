"""The checks of the homework notebooks in examples/, one module for each notebook.

A check calls a student's function on fixed inputs. It prints a confirmation, or raises
AssertionError with a diagnosis. The checks live here because they contain the answers.
"""
