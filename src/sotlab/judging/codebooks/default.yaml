# The four conversational behaviours of Kim et al. (arXiv 2601.10825), the four cognitive
# behaviours of Gandhi et al. (arXiv 2503.01307) and Bales's twelve interaction roles.
# A label counts once per sentence. docs/classify.md describes the fields of a cue.
labels:
  question_answering:
    group: conversational
    definition: A question is raised, and the text goes on to answer it.
    cues:
      - question: true
        answered: true
        has: "[a-z]{2,}"
        lacks: ", (?:right|correct|okay)\\?"

  perspective_shift:
    group: conversational
    definition: The text turns to another idea, assumption or method.
    cues:
      - opens: >-
          alternatively|on the other hand|on second thought|then again|instead|what if|what about|
          how about|or (?:maybe|perhaps|else)|(?:for example, )?(?:maybe|perhaps)
      - has: >-
          (?:another|a different|an alternative|a better|a simpler)
          (?:way|approach|angle|idea|method|perspective|possibility|interpretation|strategy|thought)|
          think (?:about (?:it|this) )?differently
      - opens: is there (?:a|an|any|anything|something)|could (?:it|there) be
        question: true

  conflict:
    group: conversational
    definition: One view disputes or corrects another. A failed trial alone is not a conflict.
    cues:
      - opens: >-
          no[,!.]? (?:wait|that|this|it|i|we|you|actually)|no(?=[,!.])|wait\W{1,3}(?:no|but|actually)|
          but wait|hold on|hang on|that's not (?:right|correct|true|what)
        lacks: no[,.] (?:too (?:big|small|high|low|large)|that's \d)
      - has: >-
          i (?:don't|do not) (?:agree|think (?:so|that's))|i disagree|you're (?:wrong|mistaken)|
          (?:that|this|which) (?:contradicts|conflicts)|contradict(?:s|ing) (?:my|our|the|what)|
          (?:that|this) (?:can't|cannot) be (?:right|true|correct)|(?:doesn't|does not) make sense|
          (?:that's|that is|this is) (?:wrong|incorrect|a contradiction)|i was wrong|
          but (?:earlier|before|previously)

  reconciliation:
    group: conversational
    definition: Views that were opposed are merged or settled into one position.
    cues:
      - after: [conflict, perspective_shift, disagreement]
        within: 8
        question: false
        has: >-
          both (?:\w+ )?(?:methods|approaches|ways|views|of us|are right)|either (?:way|method)|
          (?:that|this|which) (?:resolves|explains|reconciles|settles)|now (?:it|that|this) makes sense|
          (?:combining|putting) (?:both|these|our|it all|this all)|we (?:all |both )?agree|
          you're right|so (?:there is|there's) no (?:contradiction|conflict)|after all|agreed
        lacks: not agree|don't agree

  verification:
    group: cognitive
    definition: A result is checked, or given a verdict against the goal.
    cues:
      - has: >-
          double.?check(?:ing)?|cross.?check(?:ing)?|sanity check|re-?check|verif(?:y|ying|ies|ied)|
          confirm(?:s|ed|ing)?|checks out|(?:to|just) (?:make|be) sure|plug(?:ging)? (?:\w+ ){0,2}back
        lacks: each (?:option|choice|one)
      - opens: >-
          (?:let me|let's|i'll|i should) (?:just |also |quickly )?check|check(?=:)|correct(?=[.!])|
          yep|yes|(?:i think )?that's (?:it|right|correct|exactly)
        lacks: each|other|options|choices|next|second|last
      - question: false
        has: >-
          (?:is|are|be|that's|it's|seems?|looks?|was) (?:\w+ ){0,2}(?:correct|incorrect|wrong|consistent)|
          (?:seems?|looks?|that's|is) (?:right|good|solid)(?=[.!,])|(?:that|this|it|which) (?:also )?works|
          (?:doesn't|does not|don't|didn't|not) (?:match|matching|work|equal|satisfy|fit)|match(?:es|ed)|
          (?:the|is) (?:correct|right) (?:answer|choice|option|one)|(?:is|be) the answer|
          same (?:result|answer)|(?:that|which|this) makes sense|confident|definitely|indeed|as expected|
          too (?:big|small|high|low|large)

  backtracking:
    group: cognitive
    definition: A path is dropped, and an earlier point is taken up again.
    cues:
      - has: >-
          start (?:over|again|afresh|from scratch)|(?:go|going) back(?! and)|backtrack|scratch that|
          never mind|dead end|(?:let me|let's|i need to|i should) (?:re-?(?:think|consider|do|examine|visit|calculate))|
          try (?:again|something else|another|a different)|i (?:made|must have made) (?:a mistake|an error)|
          i (?:messed up|miscalculated|misread)
        lacks: if i made|whether i made
      - after: [verification, conflict]
        within: 1
        opens: (?:let me |let's )?try .{1,60} instead|instead

  subgoal:
    group: cognitive
    definition: The problem is split into intermediate aims, or the next aim is stated.
    cues:
      - question: false
        opens: >-
          (?:first|next|second|finally)\W{1,2}(?:let|i|we|find|compute|calculate)|step \d+|
          (?:i|we) (?:first |also |still )?(?:need|have|want) to|the (?:first|next) step|
          (?:my|the|our) (?:plan|goal) is|to (?:find|determine|solve|get|compute) .{1,200}, (?:i|we)|
          (?:let me|let's|let us|i'll|we'll) (?:first |now |just |also |try to )?(?:start|begin|break|find|
          compute|calculate|work|figure|look|go through|list|set|write|solve|do|try|parse|note|denote|
          consider|take|compare|expand|simplify|factor|rewrite|plug|substitute|analy[sz]e|tackle|
          see if|think through|check (?:each|the))
        lacks: double.?check|verify|again|figure this|something else|another

  backward_chaining:
    group: cognitive
    definition: The reasoning runs from the goal back towards what is given.
    cues:
      - has: >-
          work(?:ing|s)? backwards?|reverse.engineer|(?:start|starting|work|working) (?:back )?from the
          (?:target|goal|answer|end|result)
      - opens: (?:in order )?to (?:get|reach|make|end up with|obtain) -?\d+
        has: (?:i|we|you)(?:'d| would)? (?:need|must)

  ask_orientation:
    group: ask
    definition: Asks for facts, repetition or clarification.
    cues:
      - question: true
        opens: what|which|where|when|who|why|how (?:many|much|does|is|did)|(?:can|could) you (?:explain|clarify|repeat)
        lacks: what if|what about|should|you think|what (?:can|could|do) (?:i|we)

  ask_opinion:
    group: ask
    definition: Asks for an evaluation or a judgement.
    cues:
      - question: true
        has: >-
          you (?:think|agree|feel|sure)|(?:is|was) (?:that|this|it) (?:really )?(?:right|correct|valid|true|
          possible|enough|reasonable|okay)|make sense|am i|(?:right|correct)(?=\?)

  ask_suggestion:
    group: ask
    definition: Asks what to do.
    cues:
      - question: true
        has: >-
          how (?:do|can|should|could|would|to|else)|(?:should|shall) (?:i|we)|what (?:can|could|do) (?:i|we)|
          what (?:next|now|else)|any (?:ideas|suggestions)

  give_orientation:
    group: give
    definition: States facts, repeats or clarifies.
    cues:
      - question: false
        opens: >-
          (?:i|we) (?:know|have|remember|recall|are given)(?! to)|recall|remember|note that|given|
          the (?:problem|question|formula|equation) (?:says|states|asks|gives|is|for)|
          in other words|(?:that|this|which) means|by definition|according to

  give_opinion:
    group: give
    definition: Gives an evaluation or a belief.
    cues:
      - question: false
        has: >-
          i (?:\w+ )?(?:think|believe|feel|guess|suspect)|in my (?:view|opinion)|(?:that|this|it) (?:seems|looks)|
          probably|i'm (?:\w+ )?(?:sure|confident)

  give_suggestion:
    group: give
    definition: Proposes a course of action.
    cues:
      - opens: >-
          let's|let us|let me|how about|why (?:not|don't we)|try|i (?:suggest|propose|recommend)|
          (?:maybe |perhaps )?(?:i|we|you) (?:should|could)|(?:maybe|perhaps) (?:i|we) can

  solidarity:
    group: positive
    definition: Praises, thanks or supports.
    cues:
      - has: >-
          (?:good|great|nice|excellent) (?:point|idea|job|work|catch|thinking|question)|well done|
          thank you|thanks(?! to)|i appreciate|we can do (?:it|this)

  tension_release:
    group: positive
    definition: Jokes, or shows relief or delight.
    cues:
      - opens: phew|whew|ha(?:ha)*|aha|yay|finally(?=!)|(?:great|perfect|nice|good)(?=[!.,])|what a relief|there we go

  agreement:
    group: positive
    definition: Accepts or concurs.
    cues:
      - question: false
        opens: >-
          yes|yep|yeah|agreed|(?:exactly|right|correct|indeed|true|absolutely)(?=[,.!])|i agree|you're right|
          that's (?:right|true|correct)|that makes sense

  antagonism:
    group: negative
    definition: Belittles, or defends itself against another.
    cues:
      - has: >-
          (?:that's|that is|this is|how|what) (?:just )?(?:ridiculous|stupid|silly|nonsense)|
          you (?:clearly|obviously) (?:don't|didn't)|you never listen|as i already said|i told you

  tension:
    group: negative
    definition: Shows unease, confusion or being stuck.
    cues:
      - has: >-
          (?:i'm|i am) (?:\w+ ){0,3}(?:confused|stuck|lost|worried|unsure|not sure)|
          (?:this|that|it)(?: is|'s) (?:\w+ ){0,2}(?:confusing|tricky|frustrating|messy|puzzling)|
          i (?:don't|do not) (?:know|understand|see how)
      - opens: ugh|uh.oh|oh no|oops|argh

  disagreement:
    group: negative
    definition: Rejects a claim or a proposal.
    cues:
      - opens: no(?=[,.!])|nope|not (?:quite|really|exactly)
      - has: >-
          i disagree|i (?:don't|do not) (?:agree|think)|you're (?:wrong|mistaken)|
          (?:that's|that is|this is) (?:not (?:right|correct|true|possible)|wrong|incorrect)|
          (?:that|this) (?:can't|cannot) be
