"""Other ways to compute what the torch featurizer defines."""
