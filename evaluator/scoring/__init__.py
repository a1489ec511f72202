"""From texts to requests, and from token logprobs to metrics."""
