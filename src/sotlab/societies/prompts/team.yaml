# What a team member is asked. A prompt is the question, then what it is shown, then one of these.
propose: Give your solution.
explore: Be bold, and try something that others would not think of. Give your solution.
verify: Be careful, and keep to what you can check. Give your solution.
revise: Give a better solution if you can find one, or else the best that you have.
synthesise: >-
  Rate each proposal above against the goal. Then give the best of them whole, or a combination of
  their strong parts, as the final solution.
conclude: Give the solution that the discussion above has reached.
execute: Follow the plan above. You are member {number} of {count}, so take focus {number}. Give your solution.
plan: >-
  Do not solve this yourself. Set out a short plan for {count} people, with a numbered focus for each.
vague: Give brief feedback on the solution above. Do not write a solution of your own.
specific: >-
  Name exactly one fault in the solution above that can be checked, such as a broken limit or a
  single change that would improve it. Say where it is. If you find none, say so.
rebut: >-
  Attack the weakest point of the other side's position, and defend your own, in a few sentences.
society: |-
  Work this out as a discussion among these people:
  {perspectives}
  Start each turn on a new line with the speaker's name and a colon. Go through these stages:
  1. Each states an opening position.
  2. List where the positions clash.
  3. Each answers the criticism and revises their position, {rounds} time(s) round.
  4. Merge what is sound in the opposed positions.
  5. Give the joint conclusion, or the options and the conditions for each.

# What it is shown.
own: "Your last solution{verdict}:\n{shown}"
peer: "The solution of member {number}{verdict}:\n{shown}"
peer_score: "Member {number} has a solution{verdict}."
under_review: "A proposed solution{verdict}:\n{shown}"
critique: "Feedback from member {number}:\n{text}"
position: "{side} position:\n{text}"
the_plan: "The plan:\n{text}"
discussion: "The discussion:\n{text}"
criterion: "The goal: {text}"
retry: "Your last reply could not be read: {reason}."
scored: " (score {score:.6g}; {better} is better)"
invalid: " (invalid: {reason})"
