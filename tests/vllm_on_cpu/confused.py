"""A fault for the check at load to find."""

from evaluator.engines.vllm.scheduler import SpanScheduler


class ConfusedScheduler(SpanScheduler):
    """A request that reads the cache gets the first block of the last request that did not."""

    def add_request(self, request):
        if request.skip_reading_prefix_cache:
            self.other = request.block_hashes[0]
        else:
            request.block_hashes[0] = self.other
        super().add_request(request)
