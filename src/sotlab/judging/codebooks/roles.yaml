unit: message
names: 'Agent-[A-Z]'
labels:
  phatic: {group: roles, definition: Short., rules: [{under_words: 15}]}
  meta: {group: roles, definition: Process., rules: [{has: recap}]}
  lead: {group: roles, definition: Task., rules: [{has: '{peer}, (?:can|could) you'}]}
  arch: {group: roles, definition: Tech., rules: [{has: react|postgresql, distinct: 2}]}
  agree: {group: roles, definition: Agrees., rules: [{has: 'agree with {peer}'}]}
  comp: {group: roles, definition: Crash., levels: [a, b, c], rules: [{has: '{absent} is down'}]}
