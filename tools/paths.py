"""Where things lie. Whatever is slow to make is kept outside the checkout, for every clone."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("ATB_CACHE_DIR") or _USER_CACHE / "atb").absolute()
VENV = CACHE / "venv"
BIN = VENV / "bin"
PYTHON = BIN / "python"
