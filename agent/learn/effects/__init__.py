"""Learning of effect axioms. `learner` is the entry point, and `questions` applies a learned model.

`interpretations`, `declarations` and `data` prepare the examples, and `bias` proposes axioms. `grounding`,
`circuit` and `likelihood` score and fit a theory, and `search` selects one.
"""
