"""Quicker ways to the samples that libsndfile gives. Each declines a file that is irregular."""
