// Reads the files of entries that lie beside the page, and remembers the last few.
function shelfReader(folder) {
  const KEPT = 4;
  const kept = new Map();

  function load(name) {
    return new Promise((resolve, reject) => {
      const script = Object.assign(document.createElement("script"), { src: `${folder}/${name}.js` });
      script.onload = script.onerror = () => {
        script.remove();
        if (script.packed) resolve(script);
        else reject();
      };
      document.head.append(script);
    });
  }

  function unpack(packed) {
    const binary = atob(packed);
    const bytes = new Uint8Array(binary.length);
    for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  }

  function damaged(name) {
    kept.delete(name);
    throw new Error(
      `${folder}/${name}.js is missing or damaged. Keep that folder beside this page, or delete the file and resume the run to write it again.`,
    );
  }

  async function read(name) {
    const script = await load(name);
    const entries = await unpack(script.packed);
    let formulas; // Unpacked only for drawing, since a search has no use for them.
    return { entries, formulas: () => (formulas ??= unpack(script.formulas).catch(() => damaged(name))) };
  }

  return (name) => {
    const shelf = kept.get(name) ?? read(name).catch(() => damaged(name));
    kept.delete(name);
    kept.set(name, shelf);
    if (kept.size > KEPT) kept.delete(kept.keys().next().value);
    return shelf;
  };
}

