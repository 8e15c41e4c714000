"""The No-U-Turn sampler: its compiled kernel, its warm-up and the placing of its chains."""
