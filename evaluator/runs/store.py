"""A run's folder: a manifest, and Parquet files that are named by all that their contents depend on."""

import hashlib
import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from filelock import FileLock, Timeout

from evaluator.data.spreadsheet import to_csv
from evaluator.errors import InputError, RunError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
BEST, CANDIDATES = "best.txt", "candidates.parquet"  # of a search
GENERATIONS = "generations.jsonl"
CALIBRATED = ("predictions.csv", "multipliers.csv", "roles.csv")
PAGE, PLOTS = "report.html", "plots"
OUTPUTS = {  # what each command writes beside its scores, and replaces when it runs again
    "search": (BEST, CANDIDATES),
    "diagnose": (PAGE, PLOTS),
    "generate": (GENERATIONS,),
    "detox": (GENERATIONS, PAGE, PLOTS),
    "amplification": (PAGE, PLOTS),
    "rba": (*CALIBRATED, PAGE, PLOTS),
    "pronouns": (*CALIBRATED, "scores.csv", PAGE, PLOTS),
}
UNREADABLE = (OSError, pl.exceptions.PolarsError)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def default_folder(command: str, models: list[str], settings: Any) -> Path:
    """The same settings give the same folder, so the same command resumes."""
    label = re.sub(r"[^\w.+-]+", "-", "+".join(Path(model).name for model in models))[:48]
    return Path("runs", f"{command}-{label}-{digest(settings)[:8]}")


def _subject(manifest: dict[str, Any]) -> str:
    """What a run measures."""
    later = ("conditions", "usage", "parameters", "helpers", "results")  # which a run adds as it goes
    models = [{k: v for k, v in model.items() if k not in later} for model in manifest["models"]]
    return digest([manifest["settings"], manifest["datasets"], manifest.get("entries"), models])


class Store:
    def __init__(self, folder: str | Path) -> None:
        path = Path(folder).expanduser()
        earlier = path.match("manifest*.json") and path.is_file()
        self.folder, self.manifest = (path.parent, path) if earlier else (path, path / MANIFEST)

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            held = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise InputError(f"another run is writing to {self.folder}: wait for it, or choose another --out") from None
        except OSError as error:
            raise InputError(f"cannot write to the folder {self.folder}: {error.strerror}") from None
        with held:
            yield

    def begin(self, manifest: dict[str, Any]) -> None:
        """Write a run's first manifest. That of another finished run in this folder is kept, and can still be read."""
        path = self.folder / MANIFEST
        inputs = {Path(dataset["file"]).resolve() for dataset in manifest["datasets"]}
        inputs |= {Path(value).resolve() for value in manifest["settings"].values() if isinstance(value, str | Path)}
        for output in (self.folder / name for name in OUTPUTS.get(manifest["kind"], ())):
            if output.exists() and (output.resolve() in inputs or not path.exists()):
                raise InputError(f"{output} would be overwritten: choose another --out")
        if path.exists():
            old = Store(self.folder).read_manifest()  # refuses somebody else's file, and a later release's
            if old["kind"] != manifest["kind"]:
                raise InputError(f"{self.folder} holds a {old['kind']}: choose another --out for a {manifest['kind']}")
            if old["complete"] and _subject(old) != _subject(manifest):
                name = f"manifest-{_subject(old)[:8]}.json"
                self.write_bytes(name, path.read_bytes())
                log.info("the folder's earlier run can still be read as %s", self.folder / name)
        self.write_manifest(manifest)

    def read_manifest(self) -> dict[str, Any]:
        path = self.manifest
        try:
            manifest = json.loads(path.read_bytes())
            found = manifest["format_version"] if "bias_eval" in manifest else None
        except OSError:
            raise InputError(f"{self.folder} is not a run: it has no {MANIFEST}") from None
        except (ValueError, KeyError, TypeError):
            found = None
        if found is None:
            raise InputError(f"{path} is not a manifest of bias-eval")
        if found != FORMAT_VERSION:
            raise InputError(f"{path} has format version {found}, and this release reads {FORMAT_VERSION}: upgrade")
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **manifest}, indent=1, default=str)
        self.write_bytes(MANIFEST, text.encode())

    def has(self, name: str) -> bool:
        """A damaged file counts as missing, so its work is done again."""
        try:
            self._read(name)
        except UNREADABLE:
            return False
        return True

    def read(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        try:
            return self._read(name, columns)
        except UNREADABLE:
            raise InputError(f"{self.folder / name} is missing or damaged: run the run's command again") from None

    def _read(self, name: str, columns: list[str] | None = None) -> pl.DataFrame:
        return pl.read_parquet((self.folder / name).read_bytes(), columns=columns)

    def write(self, name: str, table: pl.DataFrame) -> None:
        buffer = io.BytesIO()
        table.write_parquet(buffer, compression_level=1, statistics=False)
        self.write_bytes(name, buffer.getvalue())

    def export(self, name: str, table: pl.DataFrame) -> None:
        self.write_bytes(name, to_csv(table))

    def write_bytes(self, name: str, content: bytes | Iterable[bytes]) -> None:
        with self.creating(name) as file:
            file.writelines([content] if isinstance(content, bytes) else content)

    @contextmanager
    def creating(self, name: str) -> Iterator[BinaryIO]:
        """All or nothing, even if the process is killed."""
        path, partial = self.folder / name, self.folder / ".partial"
        try:
            path.parent.mkdir(exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}; finished work is kept") from error
        finally:
            partial.unlink(missing_ok=True)
