"""Opening the page in the user's browser, where there is one."""

import html
import os
import sys
import threading
import webbrowser
from pathlib import Path
from tempfile import NamedTemporaryFile


def has_desktop() -> bool:
    if "SSH_CONNECTION" in os.environ:
        return False
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


def open_page(link: str, folder: Path) -> Path:
    """Through a file that only the user can read, since others can read a command line.

    It is not in /tmp, which a sandboxed browser cannot see. The caller removes it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=folder, prefix="open-", suffix=".html", delete=False) as file:
        file.write(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
    path = Path(file.name).absolute()
    threading.Thread(target=webbrowser.open, args=(path.as_uri(),), daemon=True).start()
    return path
