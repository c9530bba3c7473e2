"""A model that a Python file makes, named as my_file.py:name. This runs the file."""

import importlib.util
import re
import sys
import traceback
from contextlib import chdir, suppress
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

from explorer.core.model import Model
from explorer.errors import InputError, describe_type
from explorer.models.loaders.script_imports import install_modules, isolate_imports

FILE_REFERENCE_PATTERN = re.compile(r".+\.py(:\w*)?")
PATH_ERRORS = (OSError, InputError)  # What a script raises for a relative path that is missing.


def is_python_file_reference(source: object) -> bool:
    return (
        isinstance(source, str)
        and bool(FILE_REFERENCE_PATTERN.fullmatch(source))
        and not Path(source).is_dir()
    )


def load_model_from_file(source: str) -> Model:
    """The file is imported, so what it has under `if __name__ == "__main__"` does not run."""
    path, _, name = source.rpartition(".py")
    path, name = f"{path}.py", name.removeprefix(":")
    file = Path(path).resolve()
    if not name or not file.is_file():
        raise InputError("no_model_file", path=path)
    try:
        module = _import_script(file)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        location, cause = path + "".join(lines[-1:]), f"{type(error).__name__}: {error}"
        raise InputError("model_file_failed", location=location, cause=cause) from error
    if not isinstance(model := getattr(module, name, None), Model):
        raise InputError("no_model_in_file", path=path, name=name, given=describe_type(model))
    return model


def _import_script(file: Path) -> ModuleType:
    """Its paths are relative to its own directory or, if that fails, to the working directory."""
    try:
        return _run_script(file, file.parent)
    except PATH_ERRORS:
        if Path.cwd() != file.parent:
            with suppress(*PATH_ERRORS):
                return _run_script(file, Path.cwd())
        raise


def _run_script(file: Path, working_directory: Path) -> ModuleType:
    """Run `file` without arguments. It replaces `__main__`, where pickles look up its classes."""
    # Under its bare name, a file called random.py would replace Python's.
    spec = importlib.util.spec_from_file_location(f"explorer_model_{file.stem}", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with (
        chdir(working_directory),
        isolate_imports(file.parent),
        install_modules({"__main__": module}),
        patch.object(sys, "argv", [str(file)]),
    ):
        spec.loader.exec_module(module)
    return module
