# The maze game in as few words as it takes, for a model that was pretrained on it. The keys are maze.yaml's.
legend: ""
rules: ""
pair: "{sight}\n{map}"
ending: ""
half: "Half:"
whole: "Whole:"
machine: ""
route: ""
hint: Share.
opener: "Map:\n{map}"
partner: "Partner: {text}"
begin: Begin.
assent: Agreed.
solo: "{maps}"
one_map: "Solve:\n{map}"
two_maps: "Merge:\n{first}\nand\n{second}"
critic: Check.
