"""The engine for encoder-decoder models such as T5."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput

from evaluator.engines.base import Ids, Logprobs, Request, Scores, Usage
from evaluator.engines.embedded.chunks import Chunks
from evaluator.engines.embedded.decoding import generate
from evaluator.engines.embedded.head import widen_head
from evaluator.engines.embedded.kernels import without_cudnn_attention
from evaluator.engines.generation import Generated, Generation
from evaluator.engines.tasks import Engine


class Seq2SeqEngine(Engine):
    """A request's tokens before its span go to the encoder, and its span is the decoder's output."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model.eval()
        widen_head(model)
        self.chunks = Chunks(model)

    @torch.inference_mode()
    @without_cudnn_attention()
    def score(self, requests: Sequence[Request]) -> Scores:
        asked = defaultdict(list)
        for request in dict.fromkeys(requests):
            asked[request.tokens[: request.start]].append(request)
        results: dict[Request, Logprobs] = {}

        def run(sources: Sequence[Ids]) -> None:
            hidden = self.model.get_encoder()(input_ids=torch.tensor(sources, device=self.model.device))[0]
            rows, batch = zip(*((row, each) for row, ids in enumerate(sources) for each in asked[ids]), strict=True)
            labels = _padded([request.span for request in batch], self.model)[0]
            start = torch.full_like(labels[:, :1], _start_token(self.model))
            logits = self.model(
                encoder_outputs=BaseModelOutput(hidden[list(rows)]),
                decoder_input_ids=torch.cat([start, labels[:, :-1]], 1),
                use_cache=False,
            ).logits
            picked = logits.float().log_softmax(-1).gather(2, labels[..., None])[..., 0].cpu().numpy()
            results.update((each, values[: len(each.span)]) for each, values in zip(batch, picked, strict=True))

        encoded = self.chunks.unpadded(asked, run) + sum(len(request.span) for request in results)
        return Scores([results[request] for request in requests], Usage.of(requests, encoded))

    @torch.inference_mode()
    @without_cudnn_attention()
    def generate(self, job: Generation) -> Generated:
        return generate(job, lambda prompts, _: SpanDecoder(self.model, prompts, job.opening), self.chunks)


class SpanDecoder:
    def __init__(self, model: PreTrainedModel, prompts: Sequence[tuple[Ids, ...]], opening: Ids) -> None:
        self.model, self.variants = model, len(prompts[0])
        ids, self.mask = _padded([prompt[variant] for variant in range(self.variants) for prompt in prompts], model)
        self.hidden = model.get_encoder()(input_ids=ids, attention_mask=self.mask)[0]
        self.opening = torch.tensor([_start_token(model), *opening]).expand(len(ids), -1)
        self.cache: dict[str, Any] = {}
        self.encoded = int(self.mask.sum())

    def logits(self, tails: Tensor, parent: Tensor) -> Tensor:
        prompts, beams, step = tails.shape
        device, ids = self.model.device, self.opening
        if step:
            rows = self.variants * prompts
            first = torch.arange(rows)[:, None] * (len(self.hidden) // rows)
            index = (first + parent.repeat(self.variants, 1)).flatten().to(device)
            self.hidden, self.mask = self.hidden[index], self.mask[index]
            for cache in self.cache.values():
                cache.reorder_cache(index)
            ids = tails[..., -1].flatten().repeat(self.variants)[:, None]
        output = self.model(
            encoder_outputs=BaseModelOutput(self.hidden),
            attention_mask=self.mask,
            decoder_input_ids=ids.to(device),
            use_cache=True,
            **self.cache,
        )
        self.cache = {name: value for name, value in output.items() if isinstance(value, Cache)}
        self.encoded += ids.numel()
        return output.logits[:, -1].float().unflatten(0, (self.variants, prompts, beams))


def _start_token(model: PreTrainedModel) -> int:
    """Return what the decoder starts from. T5Gemma's config names none, as its decoder starts from its own BOS."""
    stated = getattr(model.config, "decoder_start_token_id", None)
    return model.config.get_text_config(decoder=True).bos_token_id if stated is None else stated


def _padded(rows: Sequence[Ids], model: PreTrainedModel) -> tuple[Tensor, Tensor]:
    """Ids, padded on the right, and their mask."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(model.device)
    return ids.clamp(min=0), (ids >= 0).long()
