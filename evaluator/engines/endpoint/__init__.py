"""Any OpenAI-compatible chat endpoint: messages in, replies out."""
