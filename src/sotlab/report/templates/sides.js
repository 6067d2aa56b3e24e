// Which arm each column shows. No arm stands in two.

// The sides with `arm` in column n. If it stood in another, the two change places.
function placed(sides, n, arm) {
  return sides.map((side, column) => (column === n ? arm : side === arm ? sides[n] : side));
}

// The sides once a reader has chosen an arm. One in the first column brings its control beside it.
function sidesAfterChoice(sides, n, arm, controls) {
  const [chosen, control] = [placed(sides, n, arm), controls.get(arm) ?? arm];
  return n === 0 && sides.length > 1 && control !== arm ? placed(chosen, 1, control) : chosen;
}

