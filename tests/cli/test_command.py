import errno
import io
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import howfar
from howfar.cli import main

DATA = Path(__file__).parents[2] / "examples" / "data"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """The command, in a directory that holds the penguins as a.csv and b.csv."""
    shutil.copy(DATA / "penguins_2007.csv", tmp_path / "a.csv")
    shutil.copy(DATA / "penguins_2009.csv", tmp_path / "b.csv")
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(shlex.split(line)), *capsys.readouterr())


def start_process(line, **streams):
    command = [sys.executable, "-m", "howfar", *line.split()]
    return subprocess.Popen(command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams})


def test_command_outputs_match_library_report(run_command):
    report = howfar.compare("a.csv", "b.csv", ignore=["year"])
    assert run_command("compare a.csv b.csv --ignore year --json r.json --html r.html") == (
        0,
        f"{report}\n",
        "",
    )
    assert json.loads(Path("r.json").read_text()) == report.to_dict()
    assert Path("r.html").read_text("utf-8") == report.to_html()


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--columns sex,year --columns island", {"columns": ["sex", "year", "island"]}),
        ("--ignore 'year, sex' --no-joint", {"ignore": ["year", "sex"], "joint": False}),
        ("--type year=category --type=sex=text", {"types": {"year": "category", "sex": "text"}}),
        ("--alpha 0.5 --seed 7", {"alpha": 0.5, "rng": 7}),
        ("--tolerance 0.1", {"tolerance": 0.1}),
        ("--type sex=id --show-values", {"types": {"sex": "id"}, "show_values": True}),
        ("--missing -1,male", {"missing": ["-1", "male"]}),
    ],
)
def test_each_flag_matches_its_keyword(run_command, options, keywords):
    _, out, _ = run_command(f"compare a.csv {options} b.csv --json -")
    assert json.loads(out) == howfar.compare("a.csv", "b.csv", **keywords).to_dict()
    assert json.loads(out) != howfar.compare("a.csv", "b.csv").to_dict()


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ("", 0),
        ("--fail-above 0.5", 1),
        ("--fail-above 0.5 --ignore year", 0),
        ("--fail-above 0.5 --fail-above year=1", 0),
        ("--fail-above sex=0,year=0.5", 1),
        ("--fail-above sex=0", 0),
    ],
)
def test_exit_status_is_1_only_above_threshold(run_command, options, status):
    actual_status, out, _ = run_command(f"compare a.csv b.csv {options}")
    assert (actual_status, "Failed --fail-above" in out) == (status, bool(status))


def test_failures_go_to_stderr_when_json_goes_to_stdout(run_command):
    status, out, err = run_command("compare a.csv b.csv --json - --fail-above 0.5")
    assert (status, err) == (1, f"howfar: {json.loads(out)['failures'][0]}\n")


def test_suggested_ignore_flag_excludes_column(run_command):
    (option,) = (line for line in run_command("compare a.csv b.csv")[1].splitlines() if line.startswith("--"))
    assert option == "--ignore year"
    assert "year" not in run_command(f"compare a.csv b.csv {option}")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.csv b.csv", "howfar compare A B"),
        ("--no-joint", "howfar compare A B"),
        ("compare a.csv", "two tables, or one table and --by"),
        ("compare a.csv b.csv --by sex", "two tables, or one table and --by"),
        ("compare a.csv b.csv c.csv", "glob in quotes"),
        ("compare - -", "Only one"),
        ("compare a.csv absent.csv", "absent.csv"),
        ("compare a.csv empty.csv", "empty"),
        ("compare a.csv other.csv", "in common"),
        ("compare a.csv b.csv --ignor year", "Did you mean --ignore?"),
        ("compare a.csv b.csv --ignore yaer", "year"),
        ("compare a.csv b.csv --ignore ''", "empty"),
        ("compare a.csv b.csv --type year", "NAME=TYPE"),
        ("compare a.csv b.csv --type year=colour", "category"),
        ("compare a.csv b.csv --alpha 5", "--alpha must be a real number in the open interval (0, 1); got 5"),
        ("compare a.csv b.csv --tolerance -1", "--tolerance must be"),
        ("compare a.csv b.csv --encoding none", "--encoding"),
        ("compare a.csv --by sex:month", "Pass --by sex or --type sex=datetime."),
        ("compare a.csv b.csv --ignore year --fail-above year=0.2", "--fail-above checked nothing"),
        ("compare keys.csv keys.csv --fail-above 0.2 --json r", "--fail-above checked nothing"),
        ("compare a.csv b.csv --seed -1", "--seed"),
        ("compare a.csv b.csv --fail-above nan", "--fail-above"),
        ("compare a.csv b.csv --fail-above high", "not a number"),
        ("compare a.csv b.csv --json ./b.csv", "never overwritten"),
        ("compare 'a*.csv' b.csv --html a.csv", "never overwritten"),
        ("compare a.csv b.csv --json r --html ./r", "its own file"),
        ("compare a.csv b.csv --json r --html absent/r.html", "no directory"),
        ("compare a.csv '\x1b[2J\n.csv'", r"\x1b[2J\n.csv"),
    ],
)
def test_error_prints_one_line_and_modifies_no_file(run_command, line, cause):
    Path("empty.csv").touch()
    Path("keys.csv").write_text("user_id\n" + "".join(f"{index}\n" for index in range(500)))
    Path("other.csv").write_text("x,y\n1,2\n3,4\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run_command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("error", [KeyError("x"), MemoryError(), BaseException("a panic\nin two lines")])
def test_unexpected_error_prints_one_line(run_command, monkeypatch, error):
    def raise_error(*tables):
        raise error

    monkeypatch.setattr("howfar.tables.comparison.compare.compare", raise_error)
    status, _, err = run_command("compare a.csv b.csv")
    assert (status, err.count("\n")) == (2, 1)


def test_full_disk_preserves_existing_output(run_command, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("r.html").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert run_command("compare a.csv b.csv --html r.html") == (
        2,
        "",
        "howfar: Cannot write r.html: No space left on device.\n",
    )
    assert Path("r.html").read_text() == "old"
    assert len(os.listdir()) == 3


def test_notes_name_flags_in_every_output(run_command):
    Path("a.csv").write_text("title\n\nx,y\n1,2\n3,4\n")
    [note] = howfar.compare("a.csv", "a.csv").notes
    _, out, _ = run_command("compare a.csv a.csv --json r.json --html r.html")
    assert "header=" in note and "--header" not in note
    for output in out, Path("r.json").read_text(), Path("r.html").read_text("utf-8"):
        assert "--header" in output and "header=" not in output


def test_ascii_stdout_receives_ascii_symbols(run_command, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["compare", "a.csv", "b.csv"]) == 0
    assert b"2007 -> 2009" in sys.stdout.buffer.getvalue()


def test_help_examples_parse(run_command):
    from howfar.cli.arguments import parse_arguments

    status, out, _ = run_command("compare --help")
    examples = [line for line in out.partition("examples:")[2].splitlines() if line.startswith("  howfar ")]
    assert status == 0
    assert max(map(len, out.splitlines())) <= 80
    assert [len(parse_arguments(shlex.split(line.partition("|")[0])[1:])[0]) for line in examples] == [
        2,
        2,
        2,
        2,
        1,
    ]


def test_version_imports_neither_numpy_nor_polars():
    script = "import sys, howfar.cli; sys.modules.update(numpy=None, polars=None); howfar.cli.main()"
    completed = subprocess.run([sys.executable, "-c", script, "--version"], capture_output=True, text=True)
    assert (completed.returncode, completed.stdout) == (0, f"howfar {howfar.__version__}\n")


def test_closed_pipe_prints_no_error_and_preserves_status(run_command):
    with (
        open("a.csv") as table,
        start_process("compare - b.csv --no-joint --fail-above 0.5", stdin=table) as process,
    ):
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_full_stdout_prints_one_line_error(run_command):
    with (
        open("/dev/full", "w") as full,
        start_process("compare a.csv b.csv --no-joint", stdout=full) as process,
    ):
        assert process.stderr.read() == b"howfar: Cannot write to standard output: No space left on device.\n"
        assert process.wait() == 2


def test_sigint_terminates_command_inside_native_call(run_command):
    script = """if True:
        import hashlib, signal, sys, howfar.cli, howfar.cli.compare_command
        signal.signal(signal.SIGINT, signal.default_int_handler)
        import polars
        def block_in_native_call(argv):
            print(flush=True)
            hashlib.pbkdf2_hmac("sha256", b"", b"", 10**9)
        howfar.cli.compare_command.run_command = block_in_native_call
        sys.argv.append('compare')
        sys.exit(howfar.cli.main())
    """
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 130)
        finally:
            process.kill()
