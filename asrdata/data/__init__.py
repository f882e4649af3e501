"""Utterances from and to NeMo manifests, tarred sets, Lhotse cuts and Shar."""
