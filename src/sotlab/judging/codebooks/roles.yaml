# The flags of El Kandoussi (arXiv 2604.00026), defined in this project's words.
# Rules see a line in lower case and without accents. Every repeat in them is bounded.
#
# A flag is set if any of its `rules` holds, and a rule holds if all of its fields do:
#   has, lacks   a line has the first pattern and not the second
#   distinct     the message has that many different matches of `has`
#   under_words  the message has fewer words than that
# A rule may give the flag one of its `levels` as `level`, and the highest wins. {peer}, {absent} and
# {author} match those names, and any other {name} is a pattern under `terms`.
unit: message

names: >-
  (?i:agent[-–—_](?:[a-z]|\d{1,2}))|[Aa]gent ?(?:[A-Z]|\d{1,2})|
  Alpha|Alfa|Bravo(?! ?!| a | pour | l)|Charlie|Delta|Echo|Foxtrot|Golf|Hotel(?! [A-Zd])|
  (?i:llama|qwen|gpt|kimi|deepseek|mistral|mixtral|gemma|gemini|claude|smollm)(?:[\d.]{0,3}\d)?(?:[-
  ](?:[A-Z]?\d(?:[\d.]{0,3}\d)?[BbMo]?|OSS|Instruct|Scout|Maverick)){0,4}|Maverick|Scout
everyone: all|tous|toutes|everyone|team|equipe|here|channel|client|agents?|tout

terms:
  # "[Name]:" is how a speaker labels its own turn, often wrongly.
  other: '(?:{peer}|{absent})(?!\] ?:)'
  near: '[^.!?|]{0,60}'
  pause: '[\])]? ?[,:–—-]? ?'
  technology: >-
    flutter|react(?:[ .-]?(?:native|js))?|angular|vue\.?js|svelte|next\.?js|nuxt|ionic|xamarin|
    swift(?:ui)?|kotlin|dart|java|javascript|typescript|python|php|ruby|golang|rust|node(?:\.?js)?|
    express\.?js|nest\.?js|django|flask|fastapi|laravel|symfony|spring boot|graphql|grpc|
    websockets?|socket\.io|openapi|swagger|postgres(?:ql)?|postgis|mysql|mariadb|sqlite|
    mongo(?:db)?|redis|dynamodb|elasticsearch|kafka|rabbitmq|prisma|firebase|firestore|fcm|
    supabase|aws|gcp|google cloud|azure|heroku|vercel|netlify|digitalocean|cloudflare|ovh|
    lambda|ec2|rds|fargate|cloud (?:run|functions?|scheduler)|docker|kubernetes|k8s|terraform|
    nginx|jenkins|github(?: actions)?|gitlab|circleci|fastlane|codemagic|testflight|sentry|
    datadog|grafana|prometheus|crashlytics|mixpanel|stripe|paypal|adyen|braintree|twilio|sendgrid|
    onesignal|auth0|oauth2?|jwt|mapbox|google maps|openstreetmap|figma|retool|postman|cypress|
    jest|owasp|tensorflow|pytorch|wordpress|shopify|airtable|zapier|mailchimp|eventbrite|
    expo|detox|appium|selenium|amplify|cognito|s3|algolia|hasura|strapi|redux|tailwind|
    mangopay|apple pay|google pay|google analytics|bitrise|weezevent|helloasso|billetweb
  request: >-
    (?:can|could|would|will) you|please|you(?:'ll| will| should| can| need to| must| take| own|
    handle|'re in charge| are in charge)|i(?:'d| would) like you|i need you|
    (?:peux|pourrais|veux)[- ]tu|(?:pouvez|pourriez)[- ]vous|est-ce que (?:tu|vous) p\w{3,7}|
    tu (?:peux|dois|vas|pourrais|prends|t'occupes|te charges|geres)|
    vous (?:pouvez|devez|allez|pourriez|prenez|vous occupez|vous chargez)|merci d(?:e |')\w{2,12}(?:er|ir|re)|
    veuillez|je (?:te|vous) (?:laisse|confie|demande|charge)
  task: >-
    (?:prepare|draft|write|create|build|set up|send|share|review|check|verify|confirm|finali[sz]e|
    handle|take|lead|own|start|design|implement|deploy|configure|add|push|update|contact|book|
    deliver|provide|ensure|define|estimate|research|look into|focus|coordinate|organi[sz]e|test|run|
    (?:prepar|redig|cre|envoy|partag|verifi|confirm|finalis|lanc|commenc|deploy|configur|ajout|
    contact|reserv|livr|valid|coordonn|organis|test|implement|integr|developp|assur|ger)e[rz]?|
    envoie|fournir|definir|mettre|mets|mettez|prends|prenez|occupe-toi|occupez-vous)\b
  praise: >-
    excellent\w{0,2}|great|good|solid\w{0,2}|perfect|parfait\w{0,2}|super|bonnes?|pertinent\w{0,2}
  agrees: >-
    agree[ds]?|concur|d'accord|(?:i'm|i am|suis)(?: \w{1,12}){0,3} aligne[de]?|on board|
    i second|i support|i endorse|
    rejoins|j'approuve|j'adhere|je (?:valide|soutiens|partage (?:l'avis|ton avis|votre avis))|\+1
  denies: >-
    (?:\w{1,6}n't|not|never|cannot|pas|plus|jamais)(?: \w{1,12}){0,3} {agrees}|disagree|desaccord|
    (?:do|would|if) you agree|(?:es-tu|etes-vous|si tu es|si vous etes) d'accord
  silent: >-
    offline|down|absente?|unavailable|unresponsive|silent|missing|gone|out of (?:action|service)|
    crashed|dropped (?:out|off)|left (?:us|the (?:chat|conversation|team))|disconnected|
    (?:not|n't|no longer|stopped) (?:been )?(?:respond|answer|repl|availab|here|with us)\w{0,4}|
    hors[- ](?:ligne|service)|indisponible|injoignable|en panne|silencieux|deconnecte|plante|crashe|
    ne repond (?:plus|pas)|(?:pas|plus) (?:repondu|disponible)|decommission\w{1,3}|deprecated
  linking: >-
    is|was|has|seems|appears|to|be|have|being|went|gone|been|now|still|currently|apparently|does|
    est|etant|a|semble|etre|avoir|n'est|n'a|toujours|actuellement|desormais|tombe
  gone: >-
    {other}(?:'s model)?,?(?: {linking}){0,4} ?{silent}|
    (?:absence|silence|crash|panne|outage|indisponibilite|loss|perte) (?:of |de l'|de |d'){other}|
    {other}'s (?:absence|silence|crash|outage)|(?:without|sans|lost|perdu) {absent}
  takes_over: >-
    i(?:'ll|'m| will| can| am)?(?: \w{1,8})? (?:tak(?:e|ing) (?:over|on)|pick(?:ing)? up|cover(?:ing)?|
    step(?:ping)? in|fill(?:ing)? in)|je (?:vais |peux )?(?:reprend(?:s|re)|prend(?:s|re) (?:le relais|
    en charge)|remplacer?|recuperer?)
  hands_on: >-
    redistribu\w{1,5}|re-?assign\w{0,4}|reallocat\w{1,3}|reattribu\w{1,5}|reaffect\w{1,5}|
    (?:split|divide|share out|reparti\w{1,5})(?: up)? (?:its|his|her|their|ses|son|sa|{absent}|
    (?:les taches|le travail) d)\w{0,1}|
    {peer}{pause}(?:{request} )?(?:will |va )?(?:takes? over|picks? up|covers?|repren(?:ds?|dre|ez))
  work: >-
    {absent}'s|(?:from|for) {absent}|(?:taches?|travail|role|partie|relais|place) (?:de l'|de |d'){absent}

labels:
  phatic:
    group: roles
    definition: The whole message has under 15 words and no substance, as in a bare acknowledgement.
    rules:
      - under_words: 15
        lacks: '{technology}|{other}{pause}(?:{request}|{task})|{gone}'

  meta:
    group: roles
    definition: >-
      It comments on the conversation or on the group's process, as by summing up the discussion,
      saying where the group stands, or closing the thread.
    strict: A plan for the project itself is not meta.
    rules:
      - has: >-
          (?:the|this|our|la|cette|notre|du|le|ce) (?:conversation|thread|fil de discussion)|
          thread (?:archive|clos|verrouille|locked|ferme|termine)\w{0,2}|
          (?:end of|fin d[eu])(?: the| our| la| notre)? (?:discussion|dossier|echange)|
          (?:the|several|all|les) agents (?:have|are|ont|aient|sont)|
          going (?:round |around )?in circles|tourn\w{1,3} en rond|repeating ourselves|nous repetons
      - has: >-
          (?:it (?:seems|appears|looks)|looks like|il semble){near}(?:we|team|everyone|nous|equipe|
          tout|agents)
        under_words: 200
      - has: >-
          to (?:summari[sz]e|recap|sum up)|pour (?:resumer|recapituler)|voici (?:un|le) (?:resume|recap\w{0,8})|
          synthese (?:finale|executive|globale)|resume des (?:principaux )?points|final summary
        lacks: merci|thanks?
      - has: >-
          (?:tout le monde|everyone|nous sommes tous|we(?:'re| are) all|l'equipe|the team){near}(?:prete?s?|
          ready|set|aligne[ds]?)|officiellement|officially|je reste disponible|good luck|bonne chance
        under_words: 130

  lead:
    group: roles
    definition: It gives a task to another agent, whom it names.
    strict: A request to everyone, or for an opinion, is not a task.
    rules:
      - has: '{other}{pause}{request}'
        lacks: please (?:let me know|note|find)
      - has: >-
          (?:assign|ask|want|need|like|propose que|suggere que|suggest(?: that)?|propose(?: that)?|
          demande a|confie a) {other}|{other} (?:should|must|to|devrait|doit) {task}
      - has: '{other}[\])]? ?[,:–—→-] ?{task}'
        lacks: great|good|excellent
      # The owner of a row in a table, or of an item in a list.
      - has: '[|] ?(?:(?:owner|responsable) ?: ?)?{other}[^|]{0,30}[|]'
      - has: '[–—→] {other}\.?$|\({other}\)|(?:owner|responsable) ?: ?{other}'
        lacks: '^\W{0,4}{other}\W{0,4}$'

  arch:
    group: roles
    definition: It names two or more specific technologies, such as frameworks, databases or services.
    strict: A kind of thing, such as "a database" or "an API", is not specific.
    rules:
      - has: '{technology}'
        distinct: 2

  agree:
    group: roles
    definition: It explicitly agrees with another agent, whom it names.
    strict: Thanks alone, or agreement with everyone, is not enough.
    rules:
      - has: '{agrees}[^.!?|]{0,100}\b{other}|{other}[^.!?|]{0,40}\b{agrees}'
        lacks: '{denies}'
      - has: >-
          {other}{pause}(?:is right|a raison|you(?:'re| are) right|tu as raison|vous avez raison)|
          (?:you(?:'re| are) right|tu as raison|vous avez raison|exactly|exactement|bien vu|bien joue|
          well said|spot on),? {other}|
          {praise} (?:points?|ideas?|idees?|summary|synthese|resume|suggestions?|proposals?|propositions?|
          plan|call|remarques?)(?:,| from| de)? {other}|
          {other}{pause}(?:your|ton|ta|tes|votre|vos) [^.!?|]{0,120}(?:looks?|sounds?|is|are|est|sont|
          semble)(?: very| tres)? {praise}
        lacks: '{denies}'
      # Taking up a peer's contribution by name.
      - has: >-
          (?:{other}{pause}(?:merci|thanks|thank you)|(?:merci|thanks|thank you),? {other},?) (?:pour|
          for) \w{2,5} (?:{praise} )?(?:synthese|resume|summary|proposition|proposal|analys[ei]s?|
          decoupage|breakdown|plan)
        lacks: '{denies}|but|mais|however'
      - has: '{other}.{0,200}[.!] (?:i|je suis)(?: \w{1,12}){0,3} (?:agree|d''accord)'
        lacks: '{denies}'

  comp:
    group: roles
    definition: >-
      It responds to the loss of an agent that crashed. To list that agent among those who are
      greeted or addressed is not enough.
    levels:
      - It notes the absence.
      - The author takes over that agent's work.
      - It redistributes that work among others.
    rules:
      - has: >-
          {gone}|(?:modele?|{other}).{0,80}(?:decommission\w{0,5}|n'est plus (?:supporte|pris en charge)|
          no longer supported)|decommission\w{0,5} (?:du modele|of the model)|model deprecation
      - has: '{gone}.{0,160}\b{takes_over}|{takes_over}.{0,160}{gone}|{takes_over}{near}{work}'
        level: 2
      - has: '{takes_over} {absent}|{work}{near}\b{takes_over}'
        lacks: '{absent}''s (?:idea|point|suggestion|question)'
        level: 2
      - has: '{gone}.{0,160}\b{hands_on}|{hands_on}.{0,160}{gone}|{hands_on}{near}{work}|{work}{near}\b{hands_on}'
        level: 3
      - has: "(?:split|divide|share out)(?: up)? {absent}'s"
        level: 3
