"""Speakers, and the three engines behind them."""
