"""Continual learning on the store. `docs/continual.md` describes it."""
