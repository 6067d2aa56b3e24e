# A grammar for the synthetic corpus. <name> expands to a random entry of that list.
# Markers and plain openings lead into the same sentences, so only the marker tells them apart.
document:
  - "<working>"
  - "<working>"
  - "<working> <working>"
  - "<talk>"
  - "<talk>"
  - "<story>"
  - "<story>"
  - "<prose> <prose> <prose>"
working:
  - "<task> <step> <step> <turn> <step> <close>"
  - "<task> <step> <turn> <step> <turn> <close>"
  - "<task>\n\n<step>\n\n<turn> <step>\n\n<close>"
  - "<task> <step> <step> <step> <close>"
  - "<step> <turn> <step> <step> <turn>"
  - "<puzzle> <guess> <turn> <guess> <close>"
talk:
  - "<name>: <news>\n<name>: <reaction>\n<name>: <detail>\n<name>: <reaction>"
  - "<news>\n<reaction>\n<detail>\n<reaction> <question>"
  - "\"<news>\"\n\"<reaction>\"\n\"<detail> <question>\"\n\"<reaction>\""
  - "<question> <detail> <afterthought> <news> <afterthought>"
story:
  - "<scene> <event> \"<reaction>\" <name> <said>. <event>"
  - "<scene> <news> <afterthought> <detail>"
  - "<scene> <event> <event> \"<afterthought>\""
  - "<scene> <event> <prose>"
turn:
  - "<doubt> <rethink>"
  - "<doubt> <rethink>"
  - "<insight> <realise>"
  - "<plain> <realise>"
  - "<plain> <rethink>"
reaction: ["<surprise> <response>", "<surprise> <response>", "<insight> <response>", "<plain> <response>"]
afterthought: ["<doubt> <correction>", "<insight> <correction>", "<plain> <correction>"]
doubt: ["Wait,", "Wait,", "Wait, no,", "Hmm,", "Hmm, wait,", "But wait,", "Oh wait,", "Oops,", "Hmm...", "Wait a moment,", "Oh no,", "Huh,"]
insight: ["Oh,", "Oh,", "Ah,", "Aha,", "Oh, I see,", "Ah, right,", "Oh, of course,", "Oh, right,"]
surprise: ["Oh,", "Oh,", "Oh wow,", "Wow,", "Wow,", "Whoa,", "Huh,", "Oh my,", "Oh, really,", "Hmm,", "Wait,"]
plain: ["Well,", "So,", "Now,", "Then again,", "Still,", "In that case,", "Anyway,", "Yes,", "Of course,", "Also,"]
task:
  - "I need to find <quantity>."
  - "The question asks for <quantity>."
  - "We have <n> <things> and want <quantity>."
  - "Let's work out <quantity>."
  - "<name> buys <n> <things> for <n> coins each."
  - "The goal is to reach <n> using <n>, <n> and <n>."
  - "Suppose x is <n> and y is <n>."
  - "Here is how to get <quantity>."
step:
  - "First, <sum>."
  - "Next I get <sum>."
  - "That gives <sum>."
  - "We know that <sum>."
  - "Try <sum>."
  - "I can <operate> <n> and see what is left."
  - "Then we <operate> <n> on both sides."
  - "This leaves <n> <things>."
  - "So <quantity> should be about <n>."
  - "The <part> depends on the <part>."
  - "<n> is <property>, and <n> is <property>."
  - "Step <digit>: <operate> <n>."
rethink:
  - "that can't be right."
  - "that is too <size>."
  - "did I <operate> <n> twice?"
  - "let me check the <part> again."
  - "I forgot about the <part>."
  - "maybe I should <operate> <n> instead."
  - "the <part> doesn't match."
  - "is <n> really <property>?"
  - "I mixed up the <part> and the <part>."
  - "let me start over."
  - "there may be a simpler way."
  - "I used <n> already."
realise:
  - "the <part> cancels out."
  - "it only works if <n> is <property>."
  - "we can just <operate> <n>."
  - "that explains the <part>."
  - "the order matters here."
  - "it was the <part> all along."
  - "<sum>."
close:
  - "The answer is <n>."
  - "That matches the <part>."
  - "Therefore <quantity> is <n>."
  - "So we end with <n> <things>."
  - "This settles it."
puzzle:
  - "Why is the <object> <state>?"
  - "Somebody left the <object> in the <place>."
  - "The program stops after <n> seconds."
  - "The <object> was fine <time>, and now it is <state>."
guess:
  - "Perhaps <name> moved it <time>."
  - "It could be the <object>."
  - "The cause must be in the <place>."
  - "My first guess is the weather."
  - "I'll ask the <person>."
news:
  - "<name> <did> <time>."
  - "My <person> <did>."
  - "Did you hear that <name> <did>?"
  - "I found a <animal> in the <place> <time>."
  - "They say the <place> is closing."
  - "The <object> cost <n> dollars."
  - "It turns out that the <person> <did>."
  - "Guess what, I <did>!"
detail:
  - "It happened <time>."
  - "Nobody told the <person>."
  - "There were <n> <things> in the <place>."
  - "The <object> is still <state>."
  - "We had to wait for the <person>."
  - "<name> saw the whole thing."
  - "It took <n> days in all."
response:
  - "I had no idea."
  - "that's <feeling>!"
  - "how did that happen?"
  - "I never would have guessed."
  - "that makes sense now."
  - "are you sure?"
  - "I thought that was <name>."
  - "what a <feeling> thing to hear."
  - "you should tell the <person>."
  - "look at that <animal>!"
correction:
  - "it was <name>, not <name>."
  - "I left the <object> in the <place>."
  - "that was <time>."
  - "I almost forgot the <things>."
  - "where did the <animal> go?"
  - "now I remember."
question:
  - "What will you do now?"
  - "Have you seen the <object>?"
  - "Who is going to the <place>?"
  - "How many <things> do we need?"
  - "Was the <person> there?"
scene:
  - "<name> walked into the <place> <time>."
  - "It was quiet in the <place>."
  - "The <person> sat beside the <object>."
  - "Rain fell on the <place> all afternoon."
event:
  - "A <animal> jumped out of the <object>."
  - "The <object> was <state>."
  - "<name> counted the <things> twice."
  - "Suddenly the lights went out."
  - "The <person> opened the door."
prose:
  - "The <animal> is found in many parts of the world."
  - "A <person> usually works in a <place>."
  - "Keep the <object> dry and away from heat."
  - "In <year> the town built a new <place>."
  - "Prices of <things> rose by <n> percent."
  - "To use the <object>, follow these steps."
  - "The <part> is defined in section <digit>."
  - "Visitors may wait in the <place>."
said: [said, whispered, cried, muttered, laughed, called]
name: [Ana, Ben, Chen, Dara, Eli, Farah, Gus, Hana, Ivo, June, Kofi, Lena, Mateo, Nia, Omar, Priya]
person: [teacher, neighbour, sister, doctor, baker, driver, cousin, manager, farmer, nurse, uncle, pilot]
animal: [cat, fox, frog, goat, mouse, parrot, snake, spider, turtle, rabbit, deer, crow]
object: [kettle, bicycle, laptop, clock, suitcase, piano, lamp, fridge, basket, camera, ladder, printer]
place: [kitchen, garden, library, station, attic, market, office, harbour, school, garage, museum, park]
things: [apples, tickets, books, coins, chairs, marbles, boxes, stamps, eggs, bottles, pencils, cards]
state: [broken, missing, wet, empty, upside down, locked, warm, covered in paint, making a noise]
time: [yesterday, last week, this morning, on Monday, at midnight, years ago, after lunch, in March]
did: [won the lottery, moved to Peru, sold the house, ran a marathon, had twins, quit without notice, wrote a novel, got married, lost the keys, met the queen, learned to fly, passed the exam]
feeling: [wonderful, strange, awful, amazing, funny, sad, lucky, wild]
quantity: [the total, the area, the average speed, the missing number, the remainder, the price, the distance, the probability, the largest factor, the value of x]
part: [sign, denominator, units, last term, first equation, brackets, exponent, constant, target, carry, radius, total]
operate: [add, subtract, multiply by, divide by]
property: [even, odd, prime, a square, a multiple of three, less than fifty]
size: [large, small, high, low, neat]
