import json
import shlex
from pathlib import Path

import pytest

import howfar
from howfar.cli import main
from tests.tables.monitoring.batches import create_batch, create_broken_batch, get_profile


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """The command, in a directory that holds a.csv, b.csv and broken.csv."""
    monkeypatch.chdir(tmp_path)
    for name, table in {
        "a": create_batch(14),
        "b": create_batch(15),
        "broken": create_broken_batch(16),
    }.items():
        table.write_csv(f"{name}.csv")
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def test_profile_command_merges_tables_and_profiles(run_command):
    assert run_command("profile a.csv -o all.howfar --ignore month")[0] == 0
    assert "1,600 rows, 4 columns" in run_command("profile all.howfar b.csv -o all.howfar --ignore month")[1]
    status, output, _ = run_command("compare all.howfar broken.csv --fail-above 0.3 --ignore month --json -")
    report = json.loads(output)
    assert (status, report["a"], report["columns"][0]["name"]) == (
        1,
        {"name": "all.howfar", "rows": 1600},
        "price",
    )


def test_monitor_command_exits_by_last_batch(run_command):
    Path("days").mkdir()
    for day in range(14):
        howfar.save_profile(get_profile(day), f"days/day-{day}.howfar")
    status, output, _ = run_command("monitor days --by-file --history history --json -")
    assert status == 0
    assert [batch["name"] for batch in json.loads(output)["batches"]] == [
        f"day-{day}.howfar" for day in range(14)
    ]
    assert run_command("monitor a.csv --history history")[0] == 0
    status, output, _ = run_command("monitor broken.csv --history history --html page.html")
    assert (status, output[:19]) == (1, "Alarm on broken.csv")
    assert "usually" in Path("page.html").read_text("utf-8")
    assert run_command("monitor broken.csv --history history --accept")[0] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("profile a.csv", "-o FILE"),
        ("profile a.csv -o a.csv", "never overwritten"),
        ("profile a.csv ./a.csv -o x.howfar", "listed twice"),
        ("monitor a.csv", "--by COLUMN or --by-file"),
        ("monitor a.csv b.csv", "Add --by-file"),
        ("monitor a.csv --history b.csv", "--history must be a directory"),
        ("monitor a.csv --by shop --alpha 2", "--alpha must be"),
        ("monitor a.csv --by shop --json a.csv", "never overwritten"),
        ("monitor a.csv --histori h", "Did you mean --history?"),
    ],
)
def test_invalid_command_exits_with_2(run_command, line, message):
    status, _, error = run_command(line)
    assert status == 2
    assert message in error


@pytest.mark.parametrize("command", ["profile", "monitor"])
def test_help_lists_options_of_command(run_command, command):
    status, output, _ = run_command(f"{command} --help")
    assert (status, output.split()[2]) == (0, command)
    assert "--encoding" in output
