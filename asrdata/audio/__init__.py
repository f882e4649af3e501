"""Headers and samples from files and tar members."""
