# How each task is put. None hints at its hidden evaluator.
maxcut: |-
  Split the {size} nodes of a graph, numbered from 0, into sides 0 and 1, so that as many edges as possible run between the sides. Each line gives a node and its higher neighbours.
  {edges}
  The solution is JSON: {{"partition": [...]}}, with the side of each of the {size} nodes.
tsp: |-
  Find the shortest closed tour that visits each of {size} cities once, by straight lines. Each line gives a city's number, x and y.
  {cities}
  The solution is JSON: {{"tour": [...]}}, with the numbers 0 to {last} in the order of the visits.
knapsack: |-
  Choose among {size} items for the highest total value, at a total weight of at most {capacity}.
  Weights: {weights}
  Values: {values}
  The solution is JSON: {{"selection": [...]}}, with 1 or 0 for each of the {size} items.
circles: |-
  Place {size} circles in the rectangle from (0, 0) to ({width:g}, 1), so that the sum of their radii is as large as possible. Every radius is above 0. Circles may touch, but not overlap or cross the border.
  The solution is JSON: {{"circles": [...]}}, with [x, y, radius] for each circle.
cluster: |-
  Place {size} atoms in space for the lowest Lennard-Jones energy: the sum over all pairs of 4 * ((s/r)^12 - (s/r)^6), where r is the pair's distance and s is {sigma:g}. The energy must not be above 0, and no coordinate beyond 1000 either way.
  The solution is JSON: {{"positions": [...]}}, with [x, y, z] for each atom.
difference_bases: |-
  Choose a set of at most 2000 whole numbers from 0 to 1000000. 0 is always in it. Let v be the largest number such that each of 1 to v is a difference of two members. Make (size of the set)^2 / v as small as possible. v must be at least {reach}.
  The solution is JSON: {{"set": [...]}}.
progressions: |-
  Choose as many whole numbers from 1 to {size} as possible, so that no three of them are evenly spaced, as 2, 5 and 8 are.{banned}
  The solution is JSON: {{"subset": [...]}}.
banned: " These may not be chosen: {numbers}."
polynomial: |-
  Choose the {count} coefficients of a polynomial of degree {size}, each 1 or -1, so that its largest modulus on the unit circle, divided by sqrt({count}), is as small as possible.{fixed}
  The solution is JSON: {{"coefficients": [...]}}, from the constant term up.
fixed: " The coefficients must begin {signs}."
autocorrelation: |-
  Choose {count} values from 0 to 1. They are scaled to a mean of 0.5, and joined by straight lines into a function f on a circle. Make the largest mean of f(x) * f(x + shift), over all shifts but 0, as small as possible.
  The solution is JSON: {{"values": [...]}}.
overlap: |-
  Choose {count} values from 0 to 1, as the equal steps of a function h on [0, 2]. They are scaled to a mean of 0.5, and must then still be at most 1. Make the largest integral of h(x) * (1 - h(x + shift)), over all shifts and with no wrapping round, as small as possible.
  The solution is JSON: {{"values": [...]}}.
molecule: |-
  Design a molecule with the highest quantitative estimate of drug-likeness (QED).{demands}
  The solution is JSON: {{"smiles": "..."}}.
demands: " It must have at least {size} atoms other than hydrogen, and contain the element {element}."
