"""`asrdata stats`: normalization statistics, from one pass over the audio."""
