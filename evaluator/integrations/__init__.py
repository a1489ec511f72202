"""One file for each other tool that we plug into."""
