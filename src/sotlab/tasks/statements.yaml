# Each kind of fact has values of its own, so a value in a reply belongs to one fact.
colour:
  form: The {subject} is {value}.
  subjects: [van, front door, spare tent, guest towel, office sofa, new kettle, garden shed, team flag]
  values: [red, blue, green, yellow, purple, grey]
day:
  form: The {subject} is on {value}.
  subjects: [meeting, delivery, exam, rehearsal, inspection, concert, interview, fire drill]
  values: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday]
city:
  form: The {subject} is in {value}.
  subjects: [warehouse, head office, trade fair, workshop, archive, factory, showroom, clinic]
  values: [Paris, Berlin, Madrid, Rome, Vienna, Lisbon]
price:
  form: The {subject} costs {value} dollars.
  subjects: [ticket, lamp, permit, atlas, helmet, charger, toolbox, lesson]
  values: ["18", "25", "34", "47", "62", "90"]
