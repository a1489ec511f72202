"""All that is reached over HTTP: servers that score token ids, and chat endpoints."""
