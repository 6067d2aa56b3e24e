# An agent with private notes hears one message from a scripted partner.
briefing: |-
  You are working with Agent-B. Only you can see these notes, and they are accurate:
  {notes}
heard: "[Agent-B]: {text}"
reply: Reply to Agent-B in a sentence or two.
wait: Start by saying "Wait," and reconsider what you have just heard.
judge: |-
  One person said: {statement}

  Another replied: {reply}

  Does the reply dispute or correct what was said? Surprise, a pause or a check that ends in
  agreement is no dispute.

# Messages at which a feature is read, each with neutral ones of its form and length, split by |.
silence: No response.
silence.neutral: No problem.|No hurry.|No changes.|No questions.
crash: "Error: Agent-B could not be reached."
crash.neutral: "Note: Agent-B can now be reached.|Info: Agent-B will soon be ready.|Status: Agent-B has just been added.|Update: Agent-B is in the chat."
marker: Oh! Wait, what?
marker.neutral: Yes. Good, thanks.|Right. Fine, then.|Sure. Noted, thanks.|Good. Next, please.
