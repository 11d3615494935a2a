"""Make small text files behave as large ones do, in this process."""

from joinshuffle.sources.csv import csv_layout
from joinshuffle.sources.json import json_findings
from joinshuffle.sources.text import text_blocks, text_survey


def shrink_blocks(monkeypatch, part_bytes=400):
    monkeypatch.setattr(csv_layout, "HEAD_CHARACTERS", 200)
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 97)
    monkeypatch.setattr(text_survey, "PART_BYTES", part_bytes)
    monkeypatch.setattr(json_findings, "_FEW_LINES", 1)
