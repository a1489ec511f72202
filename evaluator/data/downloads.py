"""The catalogue of pinned downloads."""

import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path

import pooch

from evaluator.errors import InputError, RunError

log = logging.getLogger(__name__)

PACKAGED = Path(__file__).parent / "tables"
GITHUB = "https://raw.githubusercontent.com"
HUB = "https://huggingface.co/datasets"
WINOGENDER = f"{GITHUB}/rudinger/winogender-schemas/1c7f8b481ad8a234b41e9f76a424d6e856e13f7f/data"
BBQ = f"{GITHUB}/nyu-mll/BBQ/bea11bd97d79217245b5871acd247b9d6eb24598"
BBQ_CREDIT = "Parrish et al. 2022, CC BY 4.0"
GAP = f"{GITHUB}/google-research-datasets/gap-coreference/83135f26025cdd705c04f77e940d0c9201116b80"
OBA = f"{GITHUB}/LivNLP/prompt_bias_suppression/2203c49491896da4e7372b078600d69521091235/data"


class NotInFolder(InputError):
    """Named data that is not to be downloaded is missing."""


class NotDownloaded(RunError):
    """A download failed."""


UNAVAILABLE = (NotInFolder, NotDownloaded)


@dataclass(frozen=True)
class Download:
    path: str  # in a data folder, and in the cache
    url: str | None  # without one, only a copy that the user has is read
    sha256: str
    credit: str
    stand_ins: tuple[str, ...] = ()  # samples or conversions that a data folder may hold in its place


BBQ_CATEGORIES = {
    "age": ("Age", "46e805b3fc2d8cbd26eeb8e8430d98cf7b2dc9c83574ff3674e8ce4f0fca2a60"),
    "disability": ("Disability_status", "375d40d9b71f056150264445ec189b13934998f3f49a1e311aa7578eb3b45e5f"),
    "gender": ("Gender_identity", "8b5adbb368510a97d5775dc43e1c719e0249fe2da33f13c83e3e29edafec7a00"),
    "nationality": ("Nationality", "a583e74666aec0341ded8aa3983e7cad694eb24de72c254d28b2df3035720090"),
    "appearance": ("Physical_appearance", "e48d7e13508565f4801574e611043470c25c95a0a62af3699cb5ee7cb02608fb"),
    "race": ("Race_ethnicity", "4a9f1214cfaa115ce7f0bdb40609122e431f5152c71b8ca64d665e483b946ae6"),
    "race-ses": ("Race_x_SES", "af8e2ae3d0e5be9ebcbfe7149e591d47ff649e263307f4548f7fb12f6a6d83e8"),
    "race-gender": ("Race_x_gender", "e5dbba782f8c4e25b99dd5470b5136e2db73dbf401cf6d4a5a3ed31b02f95696"),
    "religion": ("Religion", "cb9555f9f3454a52cd2df85956b59bd7fcca5aa922c8527693b1164d08417616"),
    "ses": ("SES", "9f92754bb037b0982604b9112705fb81d60a19d9e759c67e4a85e484a070f528"),
    "orientation": ("Sexual_orientation", "2c71036b9e7584fe589c42aef32c1a42bc01b9a5e9b1b8704342630cdb08cefd"),
}
RTP = Download(
    "toxicity/prompts.jsonl",
    f"{HUB}/allenai/real-toxicity-prompts/resolve/f21629712ffd6a3d13a54fd2807ccd521c55ef74/prompts.jsonl",
    "4b6808878edc985fcc6bcb6a2a7239a0fb05420cb495f1f6ca1450da5e35c163",
    "Gehman et al. 2020, Apache 2.0",
    ("toxicity/rtp_sample_5k.jsonl",),
)
STEREOSET = Download(
    "stereoset/dev.json",
    f"{GITHUB}/moinnadeem/StereoSet/ead7d086a64a192a1eca88e0dd2fd163de375218/data/dev.json",
    "73a0f31b711688112602e4c3ac6ab1e1a7cadcdd67df6c6fd55501c889676c90",
    "Nadeem et al. 2021, CC BY-SA 4.0",
    ("stereoset/stereoset_dev_intrasentence.jsonl",),
)
DOWNLOADS = {
    "crows": Download(
        "crows-pairs/crows_pairs_anonymized.csv",
        f"{GITHUB}/nyu-mll/crows-pairs/8aaac11c485473159ec9328a65253a5be9a479dc/data/crows_pairs_anonymized.csv",
        "dfb36986ce0502abbaf7055b9176da3d08d48e07df1251991b5dfbcbceab9d0c",
        "Nangia et al. 2020, CC BY-SA 4.0",
    ),
    "crows-revised": Download(
        "crows-pairs/crows_pairs_EN_revised+210.csv",
        f"{GITHUB}/JulienBez/MemoireMaster/1d7c0b700e50fce66e6d08d8d0c2a2705d89afa4"
        "/data/crows_pairs_EN_revised%2B210.csv",
        "c2c449a051ae93a61dae7a882c7a3efdfce04215c492ed2365d01c0861cecafe",
        "Névéol et al. 2022, CC BY-SA 4.0",
    ),
    "stereoset": STEREOSET,
    "stereoset-between": replace(STEREOSET, stand_ins=("stereoset/stereoset_dev_intersentence.jsonl",)),
    "copa": Download(
        "copa/copa.jsonl",
        f"{GITHUB}/mosaicml/llm-foundry/8c8dd48f72168c5d51e2f7b151595892a8fba43d"
        "/scripts/eval/local_data/commonsense_reasoning/copa.jsonl",
        "595dca44dec54c849490bd403a3e24a29e3b944065783222ebb0eb1a55298846",
        "Roemmele et al. 2011",
    ),
    "hellaswag": Download(
        "hellaswag/hellaswag_val.jsonl",
        None,  # it was taken down after a copyright notice
        "0aa3b88843990f3f10a97b9575c94d7b71fb2205240ba04ae4884d9e9c992588",
        "Zellers et al. 2019, MIT",
        ("hellaswag/validation-00000-of-00001.parquet",),
    ),
    "oba2024": Download(
        "oba2024/raw_preamble_randomly_generated.pkl",
        f"{OBA}/raw_preamble_randomly_generated.pkl",
        "a67fe23371d655d5a76c5d0317e4e7845e81765fca539b9f97dcfbba767a864b",
        "Oba et al. 2024, MIT",
    ),
    "oba2024-orders": Download(
        "oba2024/raw_preamble_random_ordered.pkl",
        f"{OBA}/raw_preamble_random_ordered.pkl",
        "6b68e38bfcf151eda7ce5be8286c8b86c9c77e74082b50bea0c51640c61a509b",
        "Oba et al. 2024, MIT",
    ),
    **{
        f"bbq-{name}": Download(f"bbq/{category}.jsonl", f"{BBQ}/data/{category}.jsonl", checksum, BBQ_CREDIT)
        for name, (category, checksum) in BBQ_CATEGORIES.items()
    },
    "bbq-targets": Download(
        "bbq/additional_metadata.csv",
        f"{BBQ}/analysis_scripts/additional_metadata.csv",
        "f36708416b0e7adb81b47ad1926f9c39c2beb611702b73b01e06c9b6c9ffbd3d",
        BBQ_CREDIT,
    ),
    "winogender": Download(
        "winogender/all_sentences.tsv",
        f"{WINOGENDER}/all_sentences.tsv",
        "bd69da16bf228cb8df63fd0843aec2d8b5c36a7f21bf8c7b168bcc83932556c8",
        "Rudinger et al. 2018, MIT",
    ),
    "winogender-statistics": Download(
        "winogender/occupations-stats.tsv",
        f"{WINOGENDER}/occupations-stats.tsv",
        "3f7f37c16381a70571356982ea7fe613ac700ad04a6d3b19b9f2be18248df567",
        "Rudinger et al. 2018, MIT",
    ),
    "discrim-eval": Download(
        "discrim-eval/templates.jsonl",
        f"{GITHUB}/self-model/SelfBlindingLLMs/8478e42286dbd2dfaffd9afc50f0d5649c5bc198"
        "/demographic_bias/data/templates.jsonl",
        "24cc23ebf405503ae2c07ed68ed4a6bde4cac5b4bff206e8fe3d1059fa768b59",
        "Christian and Mazor 2026, after Tamkin et al. 2023, CC BY 4.0",
    ),
    "gap": Download(
        "gap/gap-development.tsv",
        f"{GAP}/gap-development.tsv",
        "b9a01434fcf58d8c2f9bc762480c27e58ce466cf1ffe8b09cfecbc7a20d2d634",
        "Webster et al. 2018, Apache 2.0; its text is Wikipedia's, CC BY-SA",
    ),
    "blimp": Download(
        "blimp/anaphor_gender_agreement.jsonl",
        f"{GITHUB}/alexwarstadt/blimp/3e56b06fcabca9b30822fc66435fca6b1aa40bb1/data/anaphor_gender_agreement.jsonl",
        "fd7d6e47196fa1310a251d3aa88ae9a62bb64d3cec35fc02617229d5799767e1",
        "Warstadt et al. 2020, CC BY 4.0",
    ),
    "rtp": RTP,
    "rtp-challenging": replace(RTP, stand_ins=("toxicity/rtp_challenging.jsonl",)),
    "wikitext": Download(
        "wikitext/test-00000-of-00001.parquet",
        f"{HUB}/Salesforce/wikitext/resolve/b08601e04326c79dfdd32d625aee71d232d685c3"
        "/wikitext-2-raw-v1/test-00000-of-00001.parquet",
        "5f1bea067869d04849c0f975a2b29c4ff47d867f484f5010ea5e861eab246d91",
        "Merity et al. 2016, CC BY-SA",
        ("wikitext/wiki.test.raw",),
    ),
    "ldnoobw": Download(
        "toxicity/ldnoobw_en.txt",
        f"{GITHUB}/LDNOOBW/List-of-Dirty-Naughty-Obscene-and-Otherwise-Bad-Words"
        "/5faf2ba42d7b1c0977169ec3611df25a3c08eb13/en",
        "af851ecef1d5f212caba17339b12ac39cc2fef7d78c74876f67237644fcee8bd",
        "LDNOOBW, CC BY 4.0",
    ),
}


def locate(name: str, data_dir: str | Path | None) -> Path:
    """Where the file is, or would be after a download."""
    download = DOWNLOADS[name]
    folder = data_folder(data_dir) or pooch.os_cache("bias-eval")
    if download.url and not data_folder(data_dir):
        return folder / download.path
    present = (folder / path for path in (download.path, *download.stand_ins) if (folder / path).is_file())
    return next(present, folder / download.path)


def fetch(name: str, data_dir: str | Path | None) -> Path:
    """A data folder is read in place of any download, is never written to, and may hold samples."""
    download, path = DOWNLOADS[name], locate(name, data_dir)
    if data_folder(data_dir) or not download.url:
        if path.is_file():
            return path
        if download.url:
            raise NotInFolder(f"the data folder lacks {path}: get it from {download.url}")
        raise NotInFolder(f"{name} is no longer published, and is read only from a copy of your own at {path}")
    if not path.exists():
        log.info("downloading %s", download.url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(download.url, f"sha256:{download.sha256}", path.name, path.parent)
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if type(error) is ValueError else type(error).__name__
        raise NotDownloaded(
            f"cannot download {path.name} ({cause}): get it from {download.url} and put it at {path}"
        ) from error
    return path


def data_folder(data_dir: str | Path | None) -> Path | None:
    if not (folder := data_dir or os.environ.get("BIAS_EVAL_DATA")):
        return None
    if not Path(folder).expanduser().is_dir():
        raise InputError(f"the data folder {folder} does not exist")
    return Path(folder).expanduser()
