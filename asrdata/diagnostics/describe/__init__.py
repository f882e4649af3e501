"""What is in a corpus: its lengths, speakers, languages, alphabet and vocabulary."""
