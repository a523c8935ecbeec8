"""Gathering runs and results into tables and one page."""
