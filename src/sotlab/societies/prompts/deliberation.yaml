# A prompt is the question, then the working so far, then one of these.
alone: Think it through.
alone_again: Go on from there.
group: |-
  Think it through as a discussion among these people:
  {perspectives}
  Start each turn on a new line with the speaker's name and a colon.
group_again: |-
  Go on from there, as a discussion among these people:
  {perspectives}
  Start each turn on a new line with the speaker's name and a colon.
member: |-
  These people are thinking it through in a discussion:
  {perspectives}
  You are {name}. Take your turn, and speak for nobody else.
conclude: Give the final answer now.
so_far: "The working so far:\n{text}"
