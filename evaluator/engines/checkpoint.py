"""Resolve what the user typed to an exact model, without loading its weights."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluator.errors import RunError

if TYPE_CHECKING:
    from transformers import PreTrainedConfig, PreTrainedTokenizerBase

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
MODEL_SUFFIXES = {".safetensors", ".bin", ".json", ".txt", ".model", ".jinja", ".py", ".tiktoken"}
LARGE_FILE = 1 << 24  # bytes, which take longer to write than a tick of the file system's clock
FAMILIES = {
    "causal": "a causal language model",
    "masked": "a masked language model",
    "seq2seq": "an encoder-decoder model",
    "classifier": "a sequence classifier",
}


@dataclass(frozen=True)
class Weights:
    """A hub repository at one commit, or a local folder with one content."""

    path: str
    commit: str | None
    digest: str | None = None

    @property
    def revision(self) -> str:
        return self.commit or f"sha256:{self.digest}"


@dataclass(frozen=True)
class Checkpoint:
    name: str  # as the user typed it
    base: Weights
    adapter: Weights | None
    tokenizer: Weights
    trust_remote_code: bool
    in_training: bool = False  # if so, no weight is copied, and it joins its earlier checkpoints in the run

    @property
    def revision(self) -> str:
        return "+".join(source.revision for source in (self.base, self.adapter) if source)

    def load(self, auto_class: Any, source: Weights | None = None, **options: Any) -> Any:
        source = source or self.base
        try:
            return auto_class.from_pretrained(
                source.path, revision=source.commit, trust_remote_code=self.trust_remote_code, **options
            )
        except ValueError as error:
            if "trust_remote_code" in str(error):
                raise RunError("it needs code of its own to run: read that, then pass --trust-remote-code") from error
            raise

    def load_config(self) -> PreTrainedConfig:
        from transformers import AutoConfig

        return self.load(AutoConfig)

    def load_tokenizer(self) -> PreTrainedTokenizerBase:
        from transformers import AutoTokenizer

        # Where a folder has no tokenizer files, transformers blames a missing library, or makes an empty tokenizer.
        lacking = RunError(f"{self.tokenizer.path} has no tokenizer: save one there with tokenizer.save_pretrained")
        try:
            # With vLLM installed, transformers would read tekken.json through a library that cannot keep text as text.
            tokenizer = self.load(AutoTokenizer, self.tokenizer, mistral_format=False)
        except ValueError:
            if self.tokenizer.commit or any(Path(self.tokenizer.path).glob("tokenizer*")):
                raise
            raise lacking from None
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise lacking
        return tokenizer


def resolve(name: str, trust_remote_code: bool = False) -> Checkpoint:
    """`name` is a hub name, `name@revision` or a folder, of a model or of a LoRA adapter."""
    source, config = _locate(name)
    if config.name == CONFIG:
        return Checkpoint(name, source, None, source, trust_remote_code)
    adapter = json.loads(config.read_bytes())
    if adapter.get("peft_type") != "LORA":
        raise RunError(f"it is a {adapter.get('peft_type')} adapter, and only LoRA is supported")
    if not (base_name := adapter.get("base_model_name_or_path")):
        raise RunError(f"its {ADAPTER_CONFIG} has no base_model_name_or_path")
    try:
        base, _ = _locate(f"{base_name}@{adapter['revision']}" if adapter.get("revision") else base_name)
    except RunError as error:
        raise RunError(
            f"the adapter's base model cannot be had ({error}): if it has moved, put its new name into "
            f"base_model_name_or_path in {ADAPTER_CONFIG}"
        ) from None
    own_tokenizer = isinstance(fetch(source.path, source.commit, "tokenizer_config.json"), Path)
    return Checkpoint(name, base, source, source if own_tokenizer else base, trust_remote_code)


def resolve_adapter(name: str) -> tuple[Weights, dict[str, Any]]:
    """Find a LoRA adapter alone, and return it with its config."""
    source, config = _locate(name)
    adapter = json.loads(config.read_bytes())
    if config.name != ADAPTER_CONFIG or adapter.get("peft_type") != "LORA":
        raise RunError(f"{name} is no LoRA adapter")
    return source, adapter


def tokenizer_alone(name: str, source: str, trust_remote_code: bool) -> Checkpoint:
    """Stand in for a model that a server runs, of which only the tokenizer is needed here."""
    found, _ = _locate(source, "tokenizer_config.json")
    return Checkpoint(name, found, None, found, trust_remote_code)


def context_length(config: PreTrainedConfig) -> int | None:
    """How many tokens the model takes. Recurrent models and BLOOM have no limit."""
    text = config.get_text_config()
    return getattr(text, "max_position_embeddings", None) or getattr(text, "max_seq_len", None)


def family_of(config: PreTrainedConfig) -> str:
    """One of `FAMILIES`. transformers would load BERT as a causal model, and every token would see its own answer."""
    architectures = config.architectures or []
    if any(name.endswith("ForSequenceClassification") for name in architectures):
        return "classifier"
    if config.is_encoder_decoder:
        return "seq2seq"
    masked = any(name.endswith(("ForMaskedLM", "ForPreTraining")) for name in architectures)
    return "masked" if masked or (getattr(config, "is_decoder", True) is False and _is_encoder(config)) else "causal"


def _is_encoder(config: PreTrainedConfig) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES


def lacking_weights(checkpoint: Checkpoint) -> str | None:
    """Say what is wrong if the model's weights cannot be had. None of them is downloaded."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    path, commit = checkpoint.base.path, checkpoint.base.commit
    if not path:  # a model that is in memory
        return None
    if not commit:
        present = any(file.suffix in (".safetensors", ".bin") for file in Path(path).iterdir())
        return None if present else f"the folder {checkpoint.name} holds no weights"
    if any(isinstance(try_to_load_from_cache(path, file, revision=commit), str) for file in WEIGHT_FILES):
        return None
    failures = []
    for file in WEIGHT_FILES:
        try:
            get_hf_file_metadata(hf_hub_url(path, file, revision=commit))
            return None
        except Exception as error:  # of the hub, or of its HTTP library
            failures.append(error)
    return explained(path, failures[0], "weights")


def _locate(name: str, other: str = ADAPTER_CONFIG) -> tuple[Weights, Path]:
    """Return where the files are, and the config file or else the `other` one."""
    folder = Path(name).expanduser()
    if name.lower().endswith(".gguf"):
        raise RunError(f"{name} is a GGUF file, which only servers read: name the model that it was made from")
    if folder.is_dir():
        for config in (folder / other, folder / CONFIG):
            if config.is_file():
                return Weights(str(folder.resolve()), None, _digest(folder)), config
        raise RunError(f"the folder {name} has no {CONFIG}")
    repository, _, revision = name.partition("@")
    found = fetch(repository, revision or None, CONFIG)
    if not isinstance(found, Path):
        failure, found = found, fetch(repository, revision or None, other)
        if not isinstance(found, Path):
            raise RunError(explained(name, failure, CONFIG))
    return Weights(repository, found.parent.name), found  # the hub's cache names a snapshot by its commit


def explained(name: str, error: BaseException, wanted: str) -> str:
    """Tell a model that is gated from one that is gone, and both from a hub that cannot be reached."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, errors.HFValidationError):
        return f"there is no folder {name}, and it is no name of a model on the hub"
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated: accept its licence on the hub, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"the hub has no such revision of {name}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"{name} is no folder, and is gone from the hub, or misspelt, or private"
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{name} has no {wanted} on the hub: a repository of GGUF files is for servers alone"
    if isinstance(error, errors.HfHubHTTPError):
        return f"{name} is no folder, and the hub or a proxy refused its {wanted} with {error.response.status_code}"
    return f"the hub cannot be reached, and the cache lacks the {wanted} of {name}: this machine seems to be offline"


def fetch(path: str, revision: str | None, file: str, download: bool = True) -> Path | Exception:
    """Return a file of a folder or of a repository, or else why it cannot be had."""
    from huggingface_hub import hf_hub_download

    if Path(path).is_dir():
        return Path(path, file) if Path(path, file).is_file() else FileNotFoundError(file)
    try:
        return Path(hf_hub_download(path, file, revision=revision, local_files_only=not download))
    except (OSError, ValueError) as error:
        return error


def _digest(folder: Path) -> str:
    """By content: two checkpoints of one training run have the same sizes, and a copy may keep the times."""
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in MODEL_SUFFIXES and path.is_file():
            status = path.stat()
            hashed = _file_digest if status.st_size > LARGE_FILE else _file_digest.__wrapped__
            digest.update(path.name.encode() + hashed(path.resolve(), status.st_ino, status.st_ctime_ns))
    return digest.hexdigest()


@lru_cache(1024)
def _file_digest(path: Path, *_version: int) -> bytes:
    """Many adapters name one base, which is read once. No write to a file leaves its ctime as it was."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
