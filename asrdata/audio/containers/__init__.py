"""How much audio a file really holds, read from its own structure.

libsndfile believes a length that is too small, and quietly lowers one that is too large. Each
module here reads one family of formats without decoding it, so that the two can be compared.
"""
