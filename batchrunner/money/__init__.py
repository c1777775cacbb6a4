"""Prices, budgets and caps."""
