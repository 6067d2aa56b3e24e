"""The study `norms`: does a newcomer learn a group's unwritten rule, and nothing more?"""
