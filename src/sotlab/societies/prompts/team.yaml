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
society_opening: |-
  Begin a discussion of this among these people:
  {perspectives}
  Start each turn on a new line with the speaker's name and a colon. Each states an opening
  position. Then list where the positions clash, and stop there.
society_round: |-
  Write the next round of the discussion among these people:
  {perspectives}
  Start each turn on a new line with the speaker's name and a colon. Each speaks once: they answer
  the criticism, name any risk that they still see, and revise their position. Do not conclude.
is_consensus: >-
  Do all the speakers hold the same position at the end of the discussion above? Begin with yes or
  no, and give your reason in one sentence.
is_no_risk: >-
  Has every risk raised in the discussion above been dealt with, so that none is left open? Begin
  with yes or no, and give your reason in one sentence.
society_closing: >-
  Merge what is sound in the positions above. Give the solution that the discussion has reached, or
  the options and the conditions for each.
review: |-
  Review the discussion above as an onlooker. Do not carry it on, and do not change its conclusion.
  1. Who dominated it, and how?
  2. What was passed over? Name the speaker and the point.
  3. Where did they agree before the matter had been tested?

# What it is shown.
own: "Your last solution{verdict}:\n{shown}"
peer: "The solution of member {number}{verdict}:\n{shown}"
peer_score: "Member {number} has a solution{verdict}."
under_review: "A proposed solution{verdict}:\n{shown}"
critique: "Feedback from member {number}:\n{text}"
position: "{side} position:\n{text}"
the_plan: "The plan:\n{text}"
discussion: "The discussion:\n{text}"
discussion_round: "Round {number} of the discussion:\n{text}"
conclusion: "Its conclusion:\n{text}"
criterion: "The goal: {text}"
retry: "Your last reply could not be read: {reason}."
scored: " (score {score:.6g}; {better} is better)"
invalid: " (invalid: {reason})"
