"""Each label's colour. It follows from the name alone, so it is the same in every report."""

import colorsys
import hashlib

_CHOSEN = {
    "question_answering": "#e6a100",
    "perspective_shift": "#1f78d1",
    "conflict": "#d92b2b",
    "reconciliation": "#1a9850",
    "verification": "#8e44d0",
    "backtracking": "#e0529c",
    "subgoal": "#00b3b3",
    "backward_chaining": "#8c5a2b",
    "ask_orientation": "#7fb8f0",
    "ask_opinion": "#14307a",
    "ask_suggestion": "#7c83e8",
    "give_orientation": "#9aa5ad",
    "give_opinion": "#6b7a12",
    "give_suggestion": "#c9b37e",
    "solidarity": "#8fd12a",
    "tension_release": "#e3d400",
    "agreement": "#0b5d4b",
    "antagonism": "#7a0f2e",
    "tension": "#f5a08c",
    "disagreement": "#c400c4",
    # Flags on a chat's messages never stand beside the labels above.
    "phatic": "#9aa5ad",
    "meta": "#8e44d0",
    "lead": "#e6a100",
    "arch": "#1f78d1",
    "agree": "#1a9850",
    "comp": "#d92b2b",
    "doubt": "#ff6a00",
    "a surprise marker": "#ff6a00",
    "failed_trials": "#64748b",
    "steered token": "#30363d",
}


def colour_of(label: str) -> str:
    """A label's colour as #rrggbb: the chosen one, or else one from a hash of its name."""
    name = label.removesuffix(" (lexical proxy)")
    if name in _CHOSEN:
        return _CHOSEN[name]
    hue, lightness = (byte / 256 for byte in hashlib.sha256(name.encode()).digest()[:2])
    channels = colorsys.hls_to_rgb(hue, 0.3 + 0.25 * lightness, 0.8)
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)
