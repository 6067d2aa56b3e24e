// A click counts only if the button is still under the pointer when that is released.

import { $ } from "./dom.js";

// Pressing a button ends the typing in a field, which generates. Replies also grow as they stream.
// Either would move what lies below them, so they keep their height until the release.
export function holdStillWhilePressed() {
  const { style } = $("results");
  const release = () => Object.assign(style, { height: "", overflow: "", overflowAnchor: "" });
  addEventListener("mousedown", ({ button, target }) => {
    // A list that drops down takes the release for itself.
    if (button !== 0 || target.closest?.("select, #results")) return;
    Object.assign(style, { height: `${$("results").getBoundingClientRect().height}px`, overflow: "hidden", overflowAnchor: "none" });
  });
  for (const kind of ["mouseup", "dragend", "contextmenu", "blur"]) addEventListener(kind, release);
}
