"""The study `collaboration-gap`: do models that solve a maze alone solve it together?"""
