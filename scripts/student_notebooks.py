"""Generate examples/student from the solutions: `python -m scripts.student_notebooks`.

The lines from `# BEGIN SOLUTION` to `# END SOLUTION` become a blank, and outputs are removed.
"""

import re
from pathlib import Path

import nbformat

EXAMPLES = Path(__file__).parent.parent / "examples"
SOLUTION = re.compile(r"^( *)# BEGIN SOLUTION$.*?^ *# END SOLUTION$", re.MULTILINE | re.DOTALL)
BLANK = r"\1raise NotImplementedError  # Replace this line with your code."


def create_student_notebook(solution_path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(solution_path, 4)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.update(source=SOLUTION.sub(BLANK, cell.source), outputs=[], execution_count=None)
            if re.search("(BEGIN|END) SOLUTION", cell.source):
                raise ValueError(f"Cell {cell.id} of {solution_path} has an unpaired marker.")
    return notebook


def main() -> None:
    for path in EXAMPLES.glob("*.ipynb"):
        nbformat.write(create_student_notebook(path), EXAMPLES / "student" / path.name)


if __name__ == "__main__":
    main()
