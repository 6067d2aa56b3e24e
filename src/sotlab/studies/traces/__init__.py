"""Do reasoning models converse with themselves more than instruct models do?"""
