"""Dialogues in English: `ontology` (vocabulary), `words` (tagger), `sentences` (parser), `script` (file format)
and `events` (conversion to actions and facts)."""
