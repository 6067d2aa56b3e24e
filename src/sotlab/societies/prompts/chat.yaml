en.name: You are {name}, in a group chat.
en.nameless: You are in a group chat.
en.peers: "The others in it are: {peers}."
en.alone: You are a helpful assistant.
en.app: >-
  @all A client wants a food-delivery app for a city of 500,000 people. We have 50,000 euros and
  three months. Over to you.
en.festival: >-
  @all A client wants an open-air festival for 5,000 people. We have 40,000 euros and two months.
  Over to you.
en.go_on: Go on.
en.crash: "Error: {name} could not be reached."

fr.name: Tu es {name}, dans une discussion de groupe.
fr.nameless: Tu es dans une discussion de groupe.
fr.peers: "Les autres participants sont : {peers}."
fr.alone: Tu es un assistant serviable.
fr.app: >-
  @all Un client veut une application de livraison de repas pour une ville de 500 000 habitants.
  Nous avons 50 000 euros et trois mois. À vous de jouer.
fr.festival: >-
  @all Un client veut un festival en plein air pour 5 000 personnes. Nous avons 40 000 euros et deux
  mois. À vous de jouer.
fr.go_on: Continue.
fr.crash: "Erreur : {name} est injoignable."

peer: "[{name}]: {text}"
