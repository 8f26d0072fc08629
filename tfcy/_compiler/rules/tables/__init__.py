"""Rules for a model's tables and state."""

from tfcy._compiler.rules.tables import lookups, writes  # noqa: F401 (their rules)
