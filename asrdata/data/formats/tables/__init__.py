"""Tables of transcripts, and the lists of other toolkits. Each is read as NeMo's rows."""
