"""The study `interaction-tax`: what does a team lose, or gain, when its members talk?"""
