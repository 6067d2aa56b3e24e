# What follows a question, by its grader.
choice: Work it out, then end with "The answer is (X)", where X is the letter of one option.
math: Work it out, then end with your final answer in \boxed{}.
exact: Work it out, then end with "The answer is" and your answer, on one line.
# What comes before a claim.
claim: How true is this claim?
