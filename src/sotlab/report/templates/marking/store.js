// Values that outlive the page, in the browser's storage. Memory holds them too, in case that is full or blocked.
function browserStore(prefix) {
  const known = new Map(); // By key: the stored text, and its value.
  const unwritten = new Set();

  // Another tab may have written since, so the storage is asked each time.
  function get(key) {
    try {
      const text = unwritten.has(key) ? null : localStorage.getItem(prefix + key);
      if (text !== null && text !== known.get(key)?.text) known.set(key, { text, value: JSON.parse(text) });
    } catch {
      // Memory has the value, and the next `set` meets the same fault.
    }
    return known.get(key)?.value;
  }

  // What could not be written earlier is tried again. One value that is too large does not hold up the rest.
  function set(key, value) {
    known.set(key, { text: JSON.stringify(value), value });
    unwritten.add(key);
    for (const waiting of unwritten) {
      try {
        localStorage.setItem(prefix + waiting, known.get(waiting).text);
        unwritten.delete(waiting);
      } catch {
        // It stays unwritten, which `isSafe` tells.
      }
    }
  }

  // If the site's data is cleared under an open page, the next change writes all of it again.
  addEventListener("storage", ({ key }) => key === null && known.forEach((_, lost) => unwritten.add(lost)));
  return { get, set, isSafe: () => !unwritten.size };
}

