# The four conversational behaviours of Kim et al. (arXiv 2601.10825), the four cognitive
# behaviours of Gandhi et al. (arXiv 2503.01307) and Bales's twelve interaction roles.
# A label counts once per sentence.
#
# An llm judge reads a label's `definition`, and then its `paper` or `strict` text. It makes one call
# for each `instrument`, which is by default the `group`. `aliases` are its names in labelled files.
#
# The cues judge gives a label if any of its `cues` holds, and a cue holds if all of its fields do:
#   opens          the pattern starts the sentence, after any speaker's name and fillers
#   has, lacks     the pattern is, or is not, anywhere in it
#   not_after      the pattern is not in the sentence before
#   skip           the sentence is not among that many at the start
#   question       it does, or does not, end in a question mark
#   answered       the next sentence exists and is not a question
#   after, within  one of the labels in `after` is at most `within` sentences back (by default 3)
# Patterns are regular expressions that match whole words, in any case. A space after | is ignored.
# A text in another language gets null counts, unless `language` is `any`.
language: english
labels:
  question_answering:
    group: conversational
    definition: A question is raised, and the text goes on to answer it.
    paper: Proposing a trial and then giving its result is an instance too.
    strict: The question must be put in words. A calculation followed by its result is not one.
    cues:
      - question: true
        answered: true
        has: "[a-z]{2,}"
        lacks: ", (?:right|correct|okay)\\?"

  perspective_shift:
    group: conversational
    definition: The text turns to another idea, assumption or method.
    strict: The next case under the same method is not a shift.
    aliases: [Explore]
    cues:
      - opens: >-
          alternatively|on the other hand|on second thought|then again|instead|what if|what about|
          how about|or (?:maybe|perhaps|else|it could)
        # Doubting one's own work, a further check, or a remark on a result is no new idea.
        lacks: &doubt >-
          someone|if i wanted|so another way|mistake|miscalculat\w+|misread|missing|overlook\w*|
          double.?check|verify|confirm|(?:maybe|perhaps) (?:not|that's|i'm)|
          alternatively,? (?:since|as|so|yes|just)
      - has: >-
          (?:another|a different|an alternative|a better|a simpler|a smarter|an easier)
          (?:way|approach|angle|idea|method|perspective|interpretation|strategy|thought)|
          think (?:about (?:it|this) )?differently|(?:maybe|perhaps) (?:the|there|they|it|only)
        lacks: *doubt
      - opens: is there (?:a|an|any|anything|something)|could (?:it|there) be|is it possible
        question: true
        lacks: *doubt

  conflict:
    group: conversational
    definition: One view disputes, corrects or strains against another.
    strict: A claim must be made and then opposed. A trial that misses its target is not a conflict.
    cues:
      - opens: wait\W{1,3}(?:no|but|actually)|no\W{1,3}wait|but wait|hold on|hang on|you (?:can't|cannot)
      - has: >-
          i (?:don't|do not) (?:agree|think (?:so|that's))|i disagree|you're (?:wrong|mistaken)|
          (?:that|this|which) (?:contradicts|conflicts)|contradict(?:s|ing) (?:my|our|the|what)|
          (?:that|this) (?:can't|cannot) be (?:right|true|correct)|(?:doesn't|does not) make sense|
          (?:that's|that is|this is) a contradiction|i was wrong|but (?:earlier|before|previously)
      # After a result or a question, these are only its verdict or its answer.
      - opens: no (?:that|this|it|i|we|you|actually)|no(?=[,!.])|that's not (?:right|correct|true|what)
        lacks: &trial too (?:big|small|high|low|large)|that's \d+|\d+\)? ?= ?-?\d+
        not_after: &result \d+\)? ?= ?-?\d+|\d+\W{0,2}$|\w+\?$|too (?:big|small|high|low|large)
      - has: (?:that's|that is|this is) (?:wrong|incorrect)
        lacks: *trial
        not_after: *result

  reconciliation:
    group: conversational
    definition: Views that were opposed are merged or settled into one position.
    strict: The text must have shown the opposition first. A final answer alone settles nothing.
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
    strict: Working a result out for the first time is not checking it.
    aliases: [Verify]
    cues:
      - has: >-
          double.?check(?:ing)?|cross.?check(?:ing)?|sanity check|re-?(?:check|examine)|verif(?:y|ying|ies|ied)|
          confirm(?:s|ed|ing)?|checks out|(?:to|just) (?:(?:make|be) sure|ensure|check)|
          plug(?:ging)? (?:\w+ ){0,2}back|(?:let me|let's) check (?:if|whether|.{1,40} again)|
          (?:maybe|perhaps) i made a mistake
        lacks: each (?:option|choice|one)|no need|can't confirm|^alternatively|write (?:that|this|it) down
      - opens: >-
          (?:let me|let's|i'll|i should) (?:just |also |quickly )?check|check(?=:)|
          (?:correct|exactly)(?=[.!])|yep|yes|(?:i think )?that's (?:it|right|correct|exactly)
        lacks: each|other|options|choices|next|second|last|condition|the problem
      - question: false
        has: >-
          (?:is|are|be|that's|it's|seems?|looks?|was|all) (?:\w+ ){0,2}(?:correct|incorrect|wrong|consistent)|
          (?:seems?|looks?|sounds|that's|is|was) (?:right|good|solid|reasonable)(?=[.!,])|
          (?:that|this|it|which) (?:also )?works|none of .{1,30} works?|
          (?:doesn't|does not|don't|didn't|not) (?:match|matching|work|equal|satisfy|fit|make sense)|
          match(?:es|ed)|perfect match|(?:the|is) (?:correct|right) (?:answer|choice|option|one)|
          (?:is|be|isn't|is not) the answer|same (?:result|answer)|not (?:the same|equivalent)|
          confident|as expected|too (?:big|small|high|low|large|much)|holds(?=[.!])|which is (?:true|option)|
          (?:is|are) out(?! of)|(?:no|any|be a|see a) (?:mistakes?|errors?|tricks?)|satisfie[sd]|meets all|
          (?:isn't|not) (?:one of|among) the|contradicts the
        lacks: need to|might be|see which|maybe|perhaps|alternatively|someone|let me|^(?:so,? )?if
      # The conclusion that a check ends in.
      - after: [verification]
        within: 12
        question: false
        has: answer (?:is|should be|must be|would be)|(?:that|this|which) makes sense
        lacks: maybe|perhaps
      - after: [verification]
        within: 2
        question: false
        has: ^(?:therefore|thus|hence)|definitely|indeed

  backtracking:
    group: cognitive
    definition: A path is dropped, and an earlier point is taken up again.
    paper: A fresh attempt that does not build on the last result is an instance too.
    strict: The text must say that it gives the path up.
    cues:
      - has: >-
          start (?:over|again|afresh|from scratch)|(?:go|going) back(?! and)|backtrack|scratch that|
          never mind|dead end|(?:let me|let's|i need to|i should) (?:re-?(?:think|consider|do|examine|visit|calculate))|
          try (?:again|something else|another|a different)|i (?:made|must have made) (?:a mistake|an error)|
          i (?:messed up|miscalculated|misread)
        lacks: if i made|whether i made
      # A doubt that sends the reasoning back to an earlier step.
      - opens: >-
          wait\W{1,3}(?:but|maybe|no|actually|hold on|let me|earlier|that(?:'s| seems| can't| doesn't) ?(?:not|a|like)?(?! too))|
          but wait|hmm+\W{1,3}(?:but|maybe|wait|perhaps|that)|hold on|but that(?:'s not| doesn't| might| seems| can't)
      - has: >-
          but earlier|earlier,? i (?:thought|said|had|got)|think (?:about (?:it|this) )?again|
          (?:a|an|my) (?:mistake|error|miscalculation) (?:in|here|somewhere|earlier)|
          (?:maybe|perhaps) i(?:'m| am)? (?:made|missed|missing|misunderstood|overcomplicating|wrong)|
          i'm (?:\w+ ){0,2}(?:not sure|confused)|(?:this|that)(?: is|'s) (?:\w+ ){0,2}(?:confusing|conflicting|inconsistent)
        lacks: no mistake|don't see|didn't make|did not make
      - after: [verification, conflict]
        within: 1
        opens: (?:let me |let's )?try .{1,60} instead|instead

  subgoal:
    group: cognitive
    definition: The problem is split into intermediate aims, or the next aim is stated.
    strict: The aim must be stated before it is pursued.
    aliases: [Plan, planning]
    cues:
      # At the very start, "I need to" restates the task.
      - has: >-
          ^(?:\w+\W+){0,2}(?:i|we) (?:first |also |still )?(?:need|have|want) to|
          (?:i|we) (?:need to|can|will) (?:first |now |just )?(?:find|calculate|compute|solve|substitute|
          convert|proceed|determine)
        question: false
        skip: 2
        lacks: &not_an_aim >-
          double.?check|verify|again|make sure|to check|check if|something else|another|maybe|
          perhaps|alternatively|this (?:\w+ ){0,2}(?:problem|out)
      - question: false
        opens: >-
          (?:first|next|second|finally)\W{1,2}(?:let|i|we|to|find|compute|calculate|subtract|add|multiply|
          divide)(?! (?:remember|know|notice))|step \d+|the (?:first|next) step|(?:my|the|our) (?:plan|goal) is|
          to (?:find|determine|solve|get|compute|calculate) .{1,200}, (?:i|we)
        lacks: *not_an_aim
      # Any stated intent, but for those that only mark a pause or a check.
      - question: false
        has: >-
          (?:let me|let's|let us|i'll|we'll) (?:first |now |just |also |try to )?(?!see\W*$|
          see[,.:]|see here|think\W*$|think about|check|recall|confirm|re-|write (?:that|this) down\W*$|
          first|now|just|also|try to)\w+
        lacks: *not_an_aim
      - has: >-
          (?:let me|let's) (?:check|verify|test) each|(?:let me|let's) check the|
          ^(?:checking|expanding|testing) (?:each|the)
        lacks: again|make sure

  backward_chaining:
    group: cognitive
    definition: The reasoning runs from the goal back towards what is given.
    strict: Naming the goal is not enough. Something must be inferred from it.
    cues:
      - has: >-
          work(?:ing|s)? backwards?|reverse.engineer|(?:start|starting|work|working) (?:back )?from the
          (?:target|goal|answer|end|result)
      - opens: (?:in order )?to (?:get|reach|make|end up with|obtain) -?\d+
        has: (?:i|we|you)(?:'d| would)? (?:need|must)

  ask_orientation:
    group: ask
    instrument: bales
    definition: Asks for facts, repetition or clarification.
    cues:
      - question: true
        opens: what|which|where|when|who|why|how (?:many|much|does|is|did)|(?:can|could) you (?:explain|clarify|repeat)
        lacks: what if|what about|should|you think|what (?:can|could|do) (?:i|we)

  ask_opinion:
    group: ask
    instrument: bales
    definition: Asks for an evaluation or a judgement.
    cues:
      - question: true
        has: >-
          you (?:think|agree|feel|sure)|(?:is|was) (?:that|this|it) (?:really )?(?:right|correct|valid|true|
          possible|enough|reasonable|okay)|make sense|am i|(?:right|correct)(?=\?)

  ask_suggestion:
    group: ask
    instrument: bales
    definition: Asks what to do.
    cues:
      - question: true
        has: >-
          how (?:do|can|should|could|would|to|else)|(?:should|shall) (?:i|we)|what (?:can|could|do) (?:i|we)|
          what (?:next|now|else)|any (?:ideas|suggestions)

  give_orientation:
    group: give
    instrument: bales
    definition: States facts, repeats or clarifies.
    cues:
      - question: false
        opens: >-
          (?:i|we) (?:know|have|remember|recall|are given)(?! to)|recall|remember|note that|given|
          the (?:problem|question|formula|equation) (?:says|states|asks|gives|is|for)|
          in other words|(?:that|this|which) means|by definition|according to

  give_opinion:
    group: give
    instrument: bales
    definition: Gives an evaluation or a belief.
    cues:
      - question: false
        has: >-
          i (?:\w+ )?(?:think|believe|feel|guess|suspect)|in my (?:view|opinion)|(?:that|this|it) (?:seems|looks)|
          probably|i'm (?:\w+ )?(?:sure|confident)

  give_suggestion:
    group: give
    instrument: bales
    definition: Proposes a course of action.
    cues:
      - opens: >-
          let's|let us|let me|how about|why (?:not|don't we)|try|i (?:suggest|propose|recommend)|
          (?:maybe |perhaps )?(?:i|we|you) (?:should|could)|(?:maybe|perhaps) (?:i|we) can

  solidarity:
    group: positive
    instrument: bales
    definition: Praises, thanks or supports.
    cues:
      - has: >-
          (?:good|great|nice|excellent) (?:point|idea|job|work|catch|thinking|question)|well done|
          thank you|thanks(?! to)|i appreciate|we can do (?:it|this)

  tension_release:
    group: positive
    instrument: bales
    definition: Jokes, or shows relief or delight.
    cues:
      - opens: phew|whew|ha(?:ha)*|aha|yay|finally(?=!)|(?:great|perfect|nice|good)(?=[!.,])|what a relief|there we go

  agreement:
    group: positive
    instrument: bales
    definition: Accepts or concurs.
    cues:
      - question: false
        opens: >-
          yes|yep|yeah|agreed|(?:exactly|right|correct|indeed|true|absolutely)(?=[,.!])|i agree|you're right|
          that's (?:right|true|correct)|that makes sense

  antagonism:
    group: negative
    instrument: bales
    definition: Belittles, or defends itself against another.
    cues:
      - has: >-
          (?:that's|that is|this is|how|what) (?:just )?(?:ridiculous|stupid|silly|nonsense)|
          you (?:clearly|obviously) (?:don't|didn't)|you never listen|as i already said|i told you

  tension:
    group: negative
    instrument: bales
    definition: Shows unease, confusion or being stuck.
    cues:
      - has: >-
          (?:i'm|i am) (?:\w+ ){0,3}(?:confused|stuck|lost|worried|unsure|not sure)|
          (?:this|that|it)(?: is|'s) (?:\w+ ){0,2}(?:confusing|tricky|frustrating|messy|puzzling)|
          i (?:don't|do not) (?:know|understand|see how)
      - opens: ugh|uh.oh|oh no|oops|argh

  disagreement:
    group: negative
    instrument: bales
    definition: Rejects a claim or a proposal.
    cues:
      - opens: no(?=[,.!])|nope|not (?:quite|really|exactly)
      - has: >-
          i disagree|i (?:don't|do not) (?:agree|think)|you're (?:wrong|mistaken)|
          (?:that's|that is|this is) (?:not (?:right|correct|true|possible)|wrong|incorrect)|
          (?:that|this) (?:can't|cannot) be
