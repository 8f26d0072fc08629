"""Rules for a model's tables and state."""

from tfcy._compiler.rules.tables import lookups  # noqa: F401 (its rules)
