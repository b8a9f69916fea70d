"""Paths in the PixelShot checkout."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROFILES = {"demo": ROOT} | {
    directory.name: directory for directory in (ROOT / "profiles").iterdir() if directory.is_dir()
}
