"""The branch-and-merge filter, in Numba. Other packages use it through `agent.mind.filter`.

Functions take `model`, the compiled tables, and `workspace`, which they mutate. From the bottom up:

    compilation  jit, unsigned, cache
    data         layout, workspace, vectors, states, hypotheses, transfer
    stages       match, predict, update, forecast
    entries      output, entry, batch, sampler
"""
