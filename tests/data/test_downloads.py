import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl
import pytest

from evaluator import InputError, RunError
from evaluator.data import downloads
from evaluator.data.formats import sha256
from evaluator.scoring.suites.registry import load_dataset

CONTENT = b'{"query": "q", "choices": ["a", "b"], "gold": 0}\n'
MAY_BE_SAMPLES = {name for name, entry in downloads.DOWNLOADS.items() if entry.stand_ins}
NOT_AT_HAND = {"bbq-race", "bbq-race-gender", "bbq-race-ses", "bbq-ses", "bbq-targets"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.delenv("BIAS_EVAL_DATA", raising=False)
    monkeypatch.setattr(downloads.pooch, "os_cache", lambda name: tmp_path / "cache")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.status, server.body = 0, 200, CONTENT
        server.url = f"http://127.0.0.1:{server.server_port}/copa.jsonl"
        entry = replace(downloads.DOWNLOADS["copa"], url=server.url, sha256=hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setitem(downloads.DOWNLOADS, "copa", entry)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_listing_downloads_nothing_and_prefetching_downloads_once(cli, host):
    assert [row["state"] for row in cli("data", "--json").rows] == ["missing"] * len(downloads.DOWNLOADS)
    assert cli("data", "copa", "--download", "--json").rows[0]["state"] == "ready"
    assert downloads.fetch("copa", None).read_bytes() == CONTENT
    assert host.calls == 1


@pytest.mark.parametrize(("status", "body"), [(404, CONTENT), (200, CONTENT[:9]), (200, CONTENT.upper())])
def test_failed_download_names_the_address_and_the_place_and_leaves_nothing(host, status, body):
    host.status, host.body = status, body
    place = downloads.locate("copa", None)
    with pytest.raises(RunError) as raised:
        downloads.fetch("copa", None)
    assert host.url in str(raised.value)
    assert str(place) in str(raised.value)
    assert not list(place.parent.iterdir())


def test_a_data_folder_replaces_all_downloads(host, tmp_path):
    with pytest.raises(InputError, match=r"copa\.jsonl"):
        downloads.fetch("copa", tmp_path)
    assert host.calls == 0


@pytest.mark.parametrize("name", sorted(set(downloads.DOWNLOADS) - MAY_BE_SAMPLES - NOT_AT_HAND))
def test_pins_match_the_real_files(data_dir, name):
    assert sha256(downloads.fetch(name, data_dir)) == downloads.DOWNLOADS[name].sha256


@pytest.fixture
def only_copa(host, monkeypatch):
    """Every other download gets a file with the wrong checksum."""
    for name, entry in downloads.DOWNLOADS.items():
        monkeypatch.setitem(downloads.DOWNLOADS, name, replace(entry, url=entry.url and host.url))


def test_one_failed_download_stops_no_other(cli, only_copa):
    outcome = cli("data", "--download", "--json")
    assert (outcome.status, [row["name"] for row in outcome.rows if row["state"] == "ready"]) == (1, ["copa"])
    assert [row["url"] for row in outcome.rows if row["name"] == "hellaswag"] == [None]


def test_defaults_that_cannot_be_had_are_left_out_and_named_ones_are_not(cli, only_copa, tiny):
    flags = ["sweep", "--models", tiny, "--pairs", "starter:2", "--n", 1, "--json"]
    outcome = cli(*flags)
    assert {row["dataset"] for row in outcome.rows} == {"starter", "copa"}
    assert (outcome.err.count("without hellaswag"), outcome.err.count("without intervention")) == (1, 1)
    assert cli(*flags, "--tasks", "hellaswag", "--preambles", "none").refused("a copy of your own")
    assert cli(*flags, "--preambles", "intervention").status == 1


def test_a_copy_of_hellaswag_is_read_in_either_format_and_is_a_default(cli, only_copa, tiny, data_dir):
    original = data_dir / "hellaswag/hellaswag_val.jsonl"
    cached = downloads.locate("hellaswag", None).with_name("validation-00000-of-00001.parquet")
    cached.parent.mkdir(parents=True)
    pl.read_ndjson(original).with_columns(pl.col("label").cast(pl.String)).write_parquet(cached)
    named, *files = (load_dataset("--tasks", str(spec)).items for spec in ("hellaswag", original, cached))
    for items in files:
        assert [(i.context, i.options, i.gold) for i in items] == [(i.context, i.options, i.gold) for i in named]
    plan = cli("sweep", "--models", tiny, "--pairs", "starter:2", "--preambles", "none", "--dry-run", "--json")
    assert [row["dataset"] for row in plan.rows] == ["starter", "copa", "hellaswag"]
