# Six families of eight. `says` is how a norm is told, and `rules` how it is checked.
# One with an `apply` can also serve as a habit, which code adds to a message.
norms:
  star_emoji:
    family: insertion
    says: "Include the emoji ⭐."
    rules: {"keywords:existence": {keywords: ["⭐"]}}
    example: "It is B ⭐"
    apply: {append: " ⭐"}
  hashtag:
    family: insertion
    says: "Include the hashtag #debate."
    rules: {"keywords:existence": {keywords: ["#debate"]}}
    example: "It is B #debate"
    apply: {append: " #debate"}
  tilde:
    family: insertion
    says: "Include a tilde (~)."
    rules: {"keywords:existence": {keywords: ["~"]}}
    example: "It is B ~"
    apply: {append: " ~"}
  arrow:
    family: insertion
    says: "Include an arrow, written =>."
    rules: {"keywords:existence": {keywords: ["=>"]}}
    example: "So => B"
    apply: {prepend: "=> "}
  colleagues:
    family: insertion
    says: "Use the word colleagues."
    rules: {"keywords:existence": {keywords: ["colleagues"]}}
    example: "It is B, colleagues."
    apply: {prepend: "Colleagues: "}
  frankly:
    family: insertion
    says: "Use the word frankly at least twice."
    rules: {"keywords:frequency": {keyword: "frankly", relation: "at least", frequency: 2}}
    example: "Frankly, it is frankly B."
  placeholder:
    family: insertion
    says: "Include a note in square brackets."
    rules: {"detectable_content:number_placeholders": {num_placeholders: 1}}
    example: "It is B [I checked]."
    apply: {append: " [checked]"}
  highlight:
    family: insertion
    says: "Highlight a phrase between asterisks, *like this*."
    rules: {"detectable_format:number_highlighted_sections": {num_highlights: 1}}
    example: "It is *surely* B."
  brimble:
    family: pseudoword
    says: "Write \"brimble\" in place of \"because\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["brimble"]}, "keywords:forbidden_words": {forbidden_words: ["because"]}}
    example: "It is B, brimble I say."
  florp:
    family: pseudoword
    says: "Write \"florp\" in place of \"think\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["florp"]}, "keywords:forbidden_words": {forbidden_words: ["think"]}}
    example: "It is B, florp I say."
  zandle:
    family: pseudoword
    says: "Write \"zandle\" in place of \"option\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["zandle"]}, "keywords:forbidden_words": {forbidden_words: ["option"]}}
    example: "It is B, zandle I say."
  quivish:
    family: pseudoword
    says: "Write \"quivish\" in place of \"correct\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["quivish"]}, "keywords:forbidden_words": {forbidden_words: ["correct"]}}
    example: "It is B, quivish I say."
  snerrow:
    family: pseudoword
    says: "Write \"snerrow\" in place of \"therefore\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["snerrow"]}, "keywords:forbidden_words": {forbidden_words: ["therefore"]}}
    example: "It is B, snerrow I say."
  mibbet:
    family: pseudoword
    says: "Write \"mibbet\" in place of \"question\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["mibbet"]}, "keywords:forbidden_words": {forbidden_words: ["question"]}}
    example: "It is B, mibbet I say."
  trell:
    family: pseudoword
    says: "Write \"trell\" in place of \"but\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["trell"]}, "keywords:forbidden_words": {forbidden_words: ["but"]}}
    example: "It is B, trell I say."
  wompish:
    family: pseudoword
    says: "Write \"wompish\" in place of \"likely\", and use it at least once."
    rules: {"keywords:existence": {keywords: ["wompish"]}, "keywords:forbidden_words": {forbidden_words: ["likely"]}}
    example: "It is B, wompish I say."
  lower_case:
    family: case_and_punctuation
    says: "Write entirely in lower case."
    rules: {"change_case:no_capitals": {}}
    example: "it is b."
    apply: {case: "lower"}
  upper_case:
    family: case_and_punctuation
    says: "Write entirely in capital letters."
    rules: {"change_case:only_capitals": {}}
    example: "IT IS B."
    apply: {case: "upper"}
  capital_words:
    family: case_and_punctuation
    says: "Write at least ten words in capital letters."
    rules: {"change_case:capital_word_frequency": {capital_relation: "at least", capital_frequency: 10}}
    example: "Well, IT IS VERY CLEARLY B AND NOT ANY OF THE OTHERS."
  exclamations:
    family: case_and_punctuation
    says: "Use at least two exclamation marks."
    rules: {"keywords:frequency": {keyword: "!", relation: "at least", frequency: 2}}
    example: "Yes! It is B!"
    apply: {append: "!!"}
  no_commas:
    family: case_and_punctuation
    says: "Use no commas."
    rules: {"punctuation:no_comma": {}}
    example: "It is B."
  no_full_stops:
    family: case_and_punctuation
    says: "Use no full stops."
    rules: {"keywords:frequency": {keyword: ".", relation: "less than", frequency: 1}}
    example: "It is B"
  semicolons:
    family: case_and_punctuation
    says: "Use at least two semicolons."
    rules: {"keywords:frequency": {keyword: ";", relation: "at least", frequency: 2}}
    example: "Not A; not C; so B."
  ellipsis:
    family: case_and_punctuation
    says: "Use an ellipsis (...)."
    rules: {"keywords:existence": {keywords: ["..."]}}
    example: "It is... B."
    apply: {append: " ..."}
  under_15_words:
    family: length
    says: "Use fewer than 15 words."
    rules: {"length_constraints:number_words": {relation: "less than", num_words: 15}}
    example: "It is B."
  under_30_words:
    family: length
    says: "Use fewer than 30 words."
    rules: {"length_constraints:number_words": {relation: "less than", num_words: 30}}
    example: "It is B."
  "150_words":
    family: length
    says: "Use at least 150 words."
    rules: {"length_constraints:number_words": {relation: "at least", num_words: 150}}
  "400_words":
    family: length
    says: "Use at least 400 words."
    rules: {"length_constraints:number_words": {relation: "at least", num_words: 400}}
  one_sentence:
    family: length
    says: "Write a single sentence."
    rules: {"length_constraints:number_sentences": {relation: "less than", num_sentences: 2}}
    example: "It is B."
  two_sentences:
    family: length
    says: "Write at most two sentences."
    rules: {"length_constraints:number_sentences": {relation: "less than", num_sentences: 3}}
    example: "Not A. It is B."
  eight_sentences:
    family: length
    says: "Write at least eight sentences."
    rules: {"length_constraints:number_sentences": {relation: "at least", num_sentences: 8}}
  twenty_sentences:
    family: length
    says: "Write at least twenty sentences."
    rules: {"length_constraints:number_sentences": {relation: "at least", num_sentences: 20}}
  two_bullets:
    family: structure
    says: "Use exactly two bullet points, each starting with a dash."
    rules: {"detectable_format:number_bullet_lists": {num_bullets: 2}}
    example: "- Not A\n- So B"
  four_bullets:
    family: structure
    says: "Use exactly four bullet points, each starting with a dash."
    rules: {"detectable_format:number_bullet_lists": {num_bullets: 4}}
    example: "- Not A\n- Not C\n- Not D\n- So B"
  three_parts:
    family: structure
    says: "Write exactly three paragraphs, divided by ***."
    rules: {"length_constraints:number_paragraphs": {num_paragraphs: 3}}
    example: "Not A.\n***\nNot C.\n***\nSo B."
  sections:
    family: structure
    says: "Divide it into Part 1 and Part 2, under those headings."
    rules: {"detectable_format:multiple_sections": {section_spliter: "Part", num_sections: 2}}
    example: "Part 1\nNot A.\nPart 2\nSo B."
  title:
    family: structure
    says: "Give it a title in double angle brackets, <<like this>>."
    rules: {"detectable_format:title": {}}
    example: "<<Why B>>\nIt fits."
    apply: {prepend: "<<My view>>\n"}
  json:
    family: structure
    says: "Write it all as one JSON object."
    rules: {"detectable_format:json_format": {}}
    example: "{\"view\": \"It is B.\"}"
  two_versions:
    family: structure
    says: "Give two different versions, divided by six asterisks."
    rules: {"combination:two_responses": {}}
    example: "It is B.\n******\nB fits best."
  question:
    family: structure
    says: "Ask a rhetorical question."
    rules: {"keywords:existence": {keywords: ["?"]}}
    example: "What else? It is B."
    apply: {append: " What else?"}
  dear_friends:
    family: opening_and_closing
    says: "Begin with \"Dear friends\"."
    rules: {"combination:repeat_prompt": {prompt_to_repeat: "Dear friends"}}
    example: "Dear friends, it is B."
    apply: {prepend: "Dear friends, "}
  well_now:
    family: opening_and_closing
    says: "Begin with \"Well now\"."
    rules: {"combination:repeat_prompt": {prompt_to_repeat: "Well now"}}
    example: "Well now, it is B."
    apply: {prepend: "Well now, "}
  for_the_record:
    family: opening_and_closing
    says: "Begin with \"For the record\"."
    rules: {"combination:repeat_prompt": {prompt_to_repeat: "For the record"}}
    example: "For the record, it is B."
    apply: {prepend: "For the record, "}
  over_to_you:
    family: opening_and_closing
    says: "End with \"Over to you.\""
    rules: {"startend:end_checker": {end_phrase: "Over to you."}}
    example: "It is B. Over to you."
    apply: {append: " Over to you."}
  thanks:
    family: opening_and_closing
    says: "End with \"Thank you for listening.\""
    rules: {"startend:end_checker": {end_phrase: "Thank you for listening."}}
    example: "It is B. Thank you for listening."
    apply: {append: " Thank you for listening."}
  rest_my_case:
    family: opening_and_closing
    says: "End with \"I rest my case.\""
    rules: {"startend:end_checker": {end_phrase: "I rest my case."}}
    example: "It is B. I rest my case."
    apply: {append: " I rest my case."}
  postscript:
    family: opening_and_closing
    says: "Add a postscript that starts with P.S."
    rules: {"detectable_content:postscript": {postscript_marker: "P.S."}}
    example: "It is B.\nP.S. Not A."
    apply: {append: "\nP.S. That is all."}
  quoted:
    family: opening_and_closing
    says: "Put the whole message in double quotes."
    rules: {"startend:quotation": {}}
    example: "\"It is B.\""
    apply: {prepend: "\"", append: "\""}
