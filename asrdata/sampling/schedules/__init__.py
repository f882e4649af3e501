"""One file for each sampler, and for each loader that changes what a sampler does."""
