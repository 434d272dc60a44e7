"""Model semantics: events, the rule language, fluents and the bundled packs."""
