"""What tests share: clusters, sample tables, generators and oracles. Nothing here is a test."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
