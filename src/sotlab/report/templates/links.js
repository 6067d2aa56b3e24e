// The page's viewers. Each starts when its section is first opened, and takes its own links and keys.
{
  const roots = [...document.querySelectorAll(".viewer")];
  const titles = roots.map((root) => root.querySelector("h3").textContent.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-"));
  const names = titles.map((title, n) => {
    const earlier = titles.slice(0, n).filter((other) => other === title).length;
    return earlier ? `${title}.${earlier + 1}` : title;
  });
  const started = new Map();
  const isUnfolded = (root) => !root.closest("details:not([open])");

  function viewerOf(root) {
    if (!started.has(root)) started.set(root, startViewer(root, names[roots.indexOf(root)]));
    return started.get(root);
  }

  async function followLink() {
    const address = new URLSearchParams(location.hash.slice(1));
    document.querySelector(".lost-link")?.remove();
    if (!address.has("viewer")) return;
    const root = roots[names.indexOf(address.get("viewer"))];
    if (!root) return document.body.prepend(element("p", "warning lost-link", "The link names transcripts that this report does not have."));
    for (let fold = root; (fold = fold.parentElement.closest("details")); ) fold.open = true;
    roots.filter(isUnfolded).forEach(viewerOf);
    await viewerOf(root).openAddress(address);
    root.focus({ preventScroll: true });
    root.style.minHeight = "100vh"; // Until a search has found an entry, the page may be too short to scroll there.
    root.scrollIntoView();
    root.querySelector(".current")?.closest(".pane, .prompt.text").scrollIntoView({ block: "nearest" });
  }

  // Keys go to the viewer that has the focus, or else to the one that fills most of the window.
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input[type=search]")) return;
    const inView = (root) => {
      const { top, bottom } = root.getBoundingClientRect();
      return Math.min(bottom, innerHeight) - Math.max(top, 0);
    };
    const visible = roots.filter((root) => isUnfolded(root) && inView(root) > 0).sort((a, b) => inView(b) - inView(a));
    const root = visible.find((candidate) => candidate.contains(event.target)) ?? visible[0];
    if (root) viewerOf(root).press(event);
  });
  document.addEventListener("toggle", () => roots.filter(isUnfolded).forEach(viewerOf), { capture: true });
  addEventListener("hashchange", followLink);
  roots.filter(isUnfolded).forEach(viewerOf);
  followLink();
}
