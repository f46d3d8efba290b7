import io
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import howfar
from howfar.containers.hashing import hash_values
from howfar.tables.profiles.container import decode_payload, encode_payload, iterate_sections, join_sections
from howfar.tables.profiles.storage import serialize_profile
from tests.tables.profiles.version_1_table import create_table

VERSION_1_PATH = Path(__file__).parents[2] / "data" / "version_1.howfar"


def test_version_1_file_matches_its_rows_and_detects_changes():
    profile, table = howfar.load_profile(VERSION_1_PATH), create_table()
    assert profile.row_count == 3000
    assert [column.type for column in profile.columns] == [
        *("id", "number", "number", "number", "number", "category", "datetime", "text", "list")
    ]
    assert not howfar.compare(profile, table).different
    assert howfar.merge_profiles(profile, howfar.build_profile(create_table(3000))).row_count == 6000
    changed = table.with_columns(pl.col("total").reverse(), pl.col("shop").replace("north", "east"))
    report = howfar.compare(VERSION_1_PATH, changed)
    assert report["shop"].new_levels == ["east"]
    assert report.joint["links"][0]["columns"] == ["price", "total"]


def test_save_profile_round_trips(tmp_path):
    profile = howfar.merge_profiles(*(howfar.build_profile(create_table(start)) for start in (0, 3000)))
    howfar.save_profile(profile, tmp_path / "a.howfar")
    assert serialize_profile(howfar.load_profile(tmp_path / "a.howfar")) == serialize_profile(profile)


def test_load_profile_rejects_every_truncation_and_corrupted_byte(tmp_path):
    howfar.save_profile(howfar.build_profile({"x": [1.5, 2.5]}), path := tmp_path / "a.howfar")
    content = path.read_bytes()
    for index in range(0, len(content), 3):
        for damaged in content[:index], content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"a\.howfar.*(damaged|newer)"):
                howfar.load_profile(path)


def test_compare_reports_newer_format_version(tmp_path):
    content = VERSION_1_PATH.read_bytes()
    (path := tmp_path / "future").write_bytes(content[:8] + struct.pack("<I", 2) + content[12:])
    with pytest.raises(ValueError, match=r"format version 2.*Upgrade howfar"):
        howfar.compare(path, {"x": [1]})


def rewrite_price_column(path, modify_fields):
    sections = list(iterate_sections(io.BytesIO(VERSION_1_PATH.read_bytes()), "test"))
    fields = decode_payload(sections[2][1])
    modify_fields(fields)
    sections[2] = ("COLN", encode_payload(fields))
    path.write_bytes(join_sections([("XTRA", b"anything"), *sections]))
    return path


def test_load_profile_skips_additions_of_later_releases(tmp_path):
    def add_sketch(fields):
        fields["sketches"].append({"feature": "clusters", "kind": "future", "data": {"$array": "float16"}})
        fields["extra"] = 1

    report = howfar.compare(rewrite_price_column(tmp_path / "a.howfar", add_sketch), create_table())
    assert not report.different
    assert any("'future' sketch" in note for note in report.notes)


def test_load_profile_reports_missing_field_as_damage(tmp_path):
    with pytest.raises(ValueError, match="damaged: the field 'null_count' is missing"):
        howfar.load_profile(
            rewrite_price_column(tmp_path / "a.howfar", lambda fields: fields.pop("null_count"))
        )


def test_failed_save_keeps_existing_file(tmp_path, monkeypatch):
    def fail_to_sync(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.howfar").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail_to_sync)
    with pytest.raises(OSError, match="No space"):
        howfar.save_profile(howfar.build_profile({"x": [1.5]}), path)
    assert [one.read_bytes() for one in tmp_path.iterdir()] == [b"old"]


def test_profile_holds_no_identifying_value_or_hash():
    rng, size = np.random.default_rng(0), 600
    table = pl.DataFrame(
        {
            "customer_id": [f"secret{index}" for index in range(size)],
            "email": [f"secret{index % 3}@example.com" for index in range(size)],
            "surname": ["Smith"] * 300 + [f"secret{index}" for index in range(300)],
            "comment": [f"a note about secret{index}" for index in range(size)],
            "level": [f"secret{index}" if index < 5 else str(index + 0.5) for index in range(size)],
            "salary": rng.uniform(3e4, 9e4, size).round(2),
        }
    )
    parts = [howfar.build_profile(part) for part in (table, table.head(500))]
    for profile in parts[0], howfar.merge_profiles(*parts):
        content = b"".join(zlib.decompress(payload) for _, payload in serialize_profile(profile))
        assert b"Smith" in content
        assert b"secret" not in content
        stored = np.concatenate(list(iterate_arrays(profile)))
        assert not np.isin(
            hash_values(table["customer_id"]).view(np.int64), [*stored, *stored.cumsum()]
        ).any()
        knots = profile.columns[-1].sketches["values"].knots
        assert np.intersect1d(knots, table["salary"]).size <= 0.03 * size


def iterate_arrays(profile):
    for _, payload in serialize_profile(profile):
        for sketch in decode_payload(payload)["sketches"]:
            yield from (one.ravel().view(np.int64) for one in sketch.values() if isinstance(one, np.ndarray))
