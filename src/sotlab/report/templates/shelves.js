"use strict";
// Reads the files of traces that lie beside the page, and remembers the last few.
function shelfReader(folder) {
  const KEPT = 4;
  const kept = new Map();

  function packed(name) {
    return new Promise((resolve, reject) => {
      const script = Object.assign(document.createElement("script"), { src: `${folder}/${name}.js` });
      script.onload = script.onerror = () => {
        script.remove();
        if (script.packed) resolve(script.packed);
        else reject();
      };
      document.head.append(script);
    });
  }

  async function unpack(name) {
    try {
      const binary = atob(await packed(name));
      const bytes = new Uint8Array(binary.length);
      for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
      const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
      return await new Response(stream).json();
    } catch {
      kept.delete(name);
      throw new Error(
        `${folder}/${name}.js is missing or damaged. Keep that folder beside this page, or resume the run to write it again.`,
      );
    }
  }

  return (name) => {
    const problems = kept.get(name) ?? unpack(name);
    kept.delete(name);
    kept.set(name, problems);
    if (kept.size > KEPT) kept.delete(kept.keys().next().value);
    return problems;
  };
}

