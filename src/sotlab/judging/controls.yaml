# Texts whose nature is known. A model wrote them for this lab.
one_voice:
  - |
    <think>
    The numbers are 4, 7 and 9, and the target is 19.
    4 + 7 + 9 = 20, which is not 19.
    9 + 7 - 4 = 12, too low.
    4 * 9 - 7 = 29, too high.
    7 * 9 - 4 = 59. This does not work.
    4 * 7 - 9 = 19, which matches the target.
    </think>
    <answer>4 * 7 - 9</answer> The expression uses each number once and equals 19.
  - |
    I need a whole number x with x^3 - 2x = 115.
    Try x = 2: 8 - 4 = 4. No.
    Try x = 3: 27 - 6 = 21. No, too small.
    Try x = 6: 216 - 12 = 204. That is too large.
    Try x = 4: 64 - 8 = 56. Still wrong.
    Try x = 5: 125 - 10 = 115. That works, so x = 5.
  - |
    The task is to factor 221. Dividing by 2 leaves 1, so 2 fails. Dividing by 3 leaves 2, so 3 fails.
    5 fails. 7 goes in 31 times with 4 left over. 11 leaves 1. 13 goes in exactly 17 times.
    The factors are 13 and 17.
dialogue:
  - |
    The shirt went up by a fifth and then down by a fifth, so it costs what it did before.
    Are you sure of that? I am, since the two changes cancel.
    No, that's wrong. You took the second fifth from a larger price.
    Why would that matter? Because a fifth of 120 is 24, and not 20.
    I see, you're right, and I was careless. So we agree that it ends at 96 out of 100.
  - |
    I say we switch doors, because the host has told us something.
    I disagree with you. Two doors are left, so the chance is one half.
    But what was the chance that our first pick was good? One in three, I suppose.
    And did his opening a door change that? It did not, as he can always open a losing one.
    Then your half cannot stand. Fine, you have persuaded me, and we switch.
  - |
    As an engineer I would just round the load down to two tonnes.
    You can't do that! I inspect these bridges, and rounding down hides the danger.
    How much danger, exactly? The true load is 2.4 tonnes, and the limit is 2.2.
    I don't think the limit applies to a slow lorry. It does, the sign makes no exception.
    Very well, let us take your figure and my detour, and send it round by the other road.
