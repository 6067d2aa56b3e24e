"""Opening the page in the user's browser, where there is one."""

import html
import os
import sys
import threading
import webbrowser
from pathlib import Path
from tempfile import NamedTemporaryFile


def has_desktop() -> bool:
    """Whether a browser would open on the user's screen."""
    if "SSH_CONNECTION" in os.environ:
        return False
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


def open_page(link: str, folder: Path) -> Path:
    """Open the link through a private file, since other users can read a command line.

    The file is not in /tmp, which a sandboxed browser cannot see. The caller removes it.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile("w", dir=folder, prefix="open-", suffix=".html", delete=False) as file:
        file.write(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
    path = Path(file.name).absolute()
    threading.Thread(target=webbrowser.open, args=(path.as_uri(),), daemon=True).start()
    return path
