"""The No-U-Turn sampler, from one leapfrog step to a whole run.

`trajectory` and `transitions` are the compiled kernel. `chains` calls it, wherever `placement`
puts it. `start`, `search`, `warmup` and `metric` tune it, and `sampler` runs them all as a method.
"""
