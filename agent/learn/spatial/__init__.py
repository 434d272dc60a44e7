"""Factor rules over soft conditions, for recordings with tracks.

`choice_model` is the objective and `selection` adds and drops rules. The two searches are `column_search`
and `generator_search`, which alone needs torch. `kernels` fits the spatial relations' parameters.
"""
