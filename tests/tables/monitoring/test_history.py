import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest

import howfar
from howfar.tables.monitoring import history as history_module
from tests.tables.monitoring.batches import create_batch, create_broken_batch, get_profile, get_profiles


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    howfar.monitor_batches(get_profiles(0, 16), history=(directory := tmp_path_factory.mktemp("history")))
    return directory


@pytest.fixture
def history(template, tmp_path):
    return shutil.copytree(template, tmp_path / "history")


def test_history_gives_same_verdicts_as_replay_and_holds_only_profiles(history):
    report = howfar.monitor_batches(create_broken_batch(16), history=history)
    assert report.batches == howfar.monitor_batches([*get_profiles(0, 16), create_broken_batch(16)]).batches
    assert [howfar.load_profile(path).row_count for path in history.iterdir()] == [800] * 17


@pytest.mark.parametrize("name", [None, "today"])
def test_rerun_does_not_count_batch_twice(history, name):
    first, second = (howfar.monitor_batches(create_batch(16), history=history, name=name) for _ in range(2))
    assert first.to_dict() == second.to_dict()
    assert len(os.listdir(history)) == 17


def test_corrected_batch_replaces_batch_of_same_name(history):
    assert howfar.monitor_batches(create_broken_batch(16), history=history, name="today").alarm
    report = howfar.monitor_batches(create_batch(16), history=history, name="today")
    assert (len(report.batches), report.alarm) == (17, False)


def test_reused_file_name_is_new_batch(history, tmp_path):
    for day in 16, 17:
        create_batch(day).write_csv(tmp_path / "today.csv")
        report = howfar.monitor_batches(tmp_path / "today.csv", history=history)
    assert [(batch.name, batch.alarm) for batch in report.batches[16:]] == [("today.csv", False)] * 2


def test_accept_makes_batch_the_new_normal(history):
    def check_batch(day, price_factor=100, **options):
        changes = pl.col("price") * price_factor, pl.col("shop").replace("north", "online")
        return howfar.monitor_batches(
            create_batch(day).with_columns(changes).drop("month"), history=history, **options
        )

    assert check_batch(16).alarm
    assert check_batch(17).alarm
    accepted = check_batch(17, accept=True).batches[-1]
    assert (accepted.alarm, accepted.accepted, accepted.name) == (False, True, "batch 18")
    assert not any(check_batch(day).alarm for day in (17, 18, 19, 20))
    assert {finding.column for finding in check_batch(21, price_factor=1).batches[-1].findings} == {"price"}


def test_concurrent_runs_lose_no_batch(history):
    with ThreadPoolExecutor(4) as executor:
        list(
            executor.map(
                lambda profile: howfar.monitor_batches(profile, history=history), get_profiles(16, 20) * 2
            )
        )
    assert sorted(int(name[:6]) for name in os.listdir(history)) == list(range(1, 21))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_kill_during_write_leaves_usable_history(history, tmp_path):
    howfar.save_profile(get_profile(16), path := tmp_path / "batch.howfar")
    script = """if True:
        import os, sys, howfar
        os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
        howfar.monitor_batches(sys.argv[1], history=sys.argv[2])
    """
    assert subprocess.run([sys.executable, "-c", script, path, history], check=False).returncode == -9
    assert len(howfar.monitor_batches(path, history=history).batches) == len(os.listdir(history)) == 17


def test_plain_profiles_and_outdated_metrics_form_baseline(history, tmp_path, monkeypatch):
    for day in range(14):
        howfar.save_profile(get_profile(day), tmp_path / f"{day:02}.howfar")
    monkeypatch.setattr(history_module, "METRICS_VERSION", 0)
    for directory in tmp_path, history:
        report = howfar.monitor_batches(create_broken_batch(16), history=directory)
        assert report.batches[-1].findings[0].column == "price"
        assert "<svg" in report.to_html()
    batch = create_batch(16).with_columns(pl.col("shop").replace("west", "web"))
    findings = howfar.monitor_batches(batch, history=tmp_path).batches[-1].findings
    assert "new_category" in {finding.type for finding in findings}


def test_version_1_history_remains_a_baseline(tmp_path):
    """Its 16 batches are `create_batch(day, 200)["price", "shop"]`, and the last has a changed unit."""
    history = shutil.copytree(Path(__file__).parents[2] / "data" / "version_1_history", tmp_path / "history")
    batch = create_batch(16, 200)["price", "shop"]
    howfar.monitor_batches(batch, history=history)
    report = howfar.monitor_batches(
        batch.with_columns(pl.col("shop").replace("east", "web")), history=history
    )
    assert [batch.alarm for batch in report.batches[14:]] == [False, True, False, True]
    assert report.batches[15].findings[0].column == "price"
    assert "new_category" in {finding.type for finding in report.batches[-1].findings}
    assert "<svg" in report.to_html()


def test_damaged_history_file_is_named(history):
    path = sorted(history.iterdir())[3]
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(ValueError, match=rf"{path.name} is damaged"):
        howfar.monitor_batches(create_batch(16), history=history)
