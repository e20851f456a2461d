"""Encode, train and refresh, as work that can stop anywhere and be run again."""
