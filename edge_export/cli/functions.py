"""Loading the user's function from `model.py:predict` or `package.module:predict`."""

import importlib
import importlib.util
import sys
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any


def load_function(reference: str) -> Any:
    module_path, colon, name = reference.rpartition(":")
    if not colon or not module_path or not all(map(str.isidentifier, name.split("."))):
        raise ValueError(f"Name a file and a function in it, as in model.py:predict. Received {reference!r}.")
    module = (
        _import_file(Path(module_path).expanduser())
        if module_path.endswith(".py") or "/" in module_path
        else _import_module(module_path)
    )
    try:
        return attrgetter(name)(module)
    except AttributeError:
        defined = [key for key, item in vars(module).items() if getattr(item, "__module__", None) == module.__name__]
        raise ValueError(f"{module_path} has no {name!r}. It defines {', '.join(defined) or 'no function'}.") from None


def _import_file(path: Path) -> ModuleType:
    # The file must not shadow an imported module such as `random`.
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_model"
    spec = importlib.util.spec_from_file_location(name, path.resolve())
    if not path.is_file() or spec is None or spec.loader is None:
        raise FileNotFoundError(f"{path} is not a Python file." if path.exists() else f"{path} does not exist.")
    sys.path.insert(0, str(path.resolve().parent))  # Python does this for a script.
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)
