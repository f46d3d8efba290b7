"""`monitor_batches` on real tables: false alarms, planted faults and speed, beside NannyML and Evidently."""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import polars as pl

import howfar
from benchmarks.harness import Measurement, SpeedComparison
from benchmarks.monitor_cases import (
    HELD_OUT_FAULTS,
    TUNED_FAULTS,
    load_flight_days,
    load_retail_days,
    load_weather_days,
    plant_fault,
)
from benchmarks.monitor_simulations import SIMULATIONS, create_simulated_table
from howfar.tables.monitoring.judge import MIN_BASELINE_SIZE, BatchJudge
from howfar.tables.monitoring.metric_keys import MetricIndex
from howfar.tables.monitoring.metrics import measure_profiles

os.environ.update(NML_DISABLE_USAGE_LOGGING="1", DO_NOT_TRACK="1")

_ALPHA, _SHUFFLE_COUNT, _RUNS_PER_FAULT = 0.01, 20, 40
_REFERENCE_DAY_COUNT, _EVIDENTLY_DAY_COUNT = 120, 13
# The peers flag the parts of the date in every batch, so they are spared those.
_CALENDAR_COLUMNS = ["year", "month", "day", "time_hour"]


def _replay_batches(named_batches):
    judge, batches = BatchJudge(_ALPHA), []
    for name, measured in named_batches:
        batches.append(judge.judge_batch(name, measured, batches, accept=False))
    return batches


def _compute_alarm_percentage(results):
    return 100 * np.mean([result.alarm for result in results if result.checked])


def generate_quality_cases(title, days, seed=1):
    """A fault counts as found if its batch alarms with the broken column first."""
    names, rng, metric_index = list(days), np.random.default_rng(seed), MetricIndex()

    def measure_tables(tables):
        return measure_profiles(map(howfar.build_profile, tables), metric_index)

    named_batches = list(zip(names, measure_tables(days.values()), strict=True))
    batches = _replay_batches(named_batches)
    percentage = _compute_alarm_percentage(batch.result for batch in batches)
    yield Measurement(f"{title}: days that alarm, in date order", percentage, "%", at_most=2)
    shuffles = ([named_batches[one] for one in rng.permutation(len(names))] for _ in range(_SHUFFLE_COUNT))
    percentage = _compute_alarm_percentage(one.result for order in shuffles for one in _replay_batches(order))
    yield Measurement(
        f"{title}: days that alarm, in {_SHUFFLE_COUNT} shuffles", percentage, "%", at_most=100 * _ALPHA
    )
    for group, faults in ("listed", TUNED_FAULTS), ("held-out", HELD_OUT_FAULTS):
        percentages = []
        for fault_name, fault in faults.items():
            indices, judge = rng.integers(MIN_BASELINE_SIZE, len(names), _RUNS_PER_FAULT), BatchJudge(_ALPHA)
            planted = [plant_fault(days[names[index]], fault, rng) for index in indices]
            measured_batches, found_count = measure_tables(table for table, _ in planted), 0
            for index, (_, column), measured in zip(indices, planted, measured_batches, strict=True):
                result = judge.judge_batch(names[index], measured, batches[:index], accept=False).result
                found_count += result.alarm and result.findings[0].column == column
            percentages.append(100 * found_count / _RUNS_PER_FAULT)
            yield Measurement(f"{title}:   {fault_name}", percentages[-1], "%")
        yield Measurement(f"{title}: {group} faults found", np.mean(percentages), "%", at_least=95)


def _generate_simulated_cases():
    for name in SIMULATIONS:
        rng = np.random.default_rng(1)
        tables = (create_simulated_table(name, 100, rng) for _ in range(_SHUFFLE_COUNT))
        results = (batch for table in tables for batch in howfar.monitor_batches(table, by="batch").batches)
        percentage = _compute_alarm_percentage(results)
        yield Measurement(f"simulated, {name}: batches that alarm", percentage, "%", at_most=100 * _ALPHA)


def _convert_for_peers(days):
    frames = [table.drop(_CALENDAR_COLUMNS).with_columns(date=pl.lit(name)) for name, table in days.items()]
    return pl.concat(frames, how="vertical_relaxed").to_pandas()


def _fit_nannyml(reference):
    import nannyml

    warnings.simplefilter("ignore")
    return nannyml.UnivariateDriftCalculator(
        column_names=[name for name in reference if name != "date"],
        timestamp_column_name="date",
        chunk_period="D",
    ).fit(reference)


def _find_nannyml_alerts(calculator, analysis):
    """Return a frame of (day, column) that is true where NannyML's default methods raise an alert."""
    results = calculator.calculate(analysis).filter(period="analysis").to_df()
    return results.xs("alert", axis=1, level=2).droplevel(1, axis=1).fillna(False).astype(bool)


def _is_flagged_by_evidently(reference, batch):
    from evidently import Report
    from evidently.presets import DataDriftPreset

    snapshot = Report([DataDriftPreset()]).run(batch.drop(columns="date"), reference.drop(columns="date"))
    return snapshot.dict()["metrics"][0]["value"]["count"] > 0


def generate_peer_cases(days):
    names, rng = list(days), np.random.default_rng(1)
    reference = _convert_for_peers({name: days[name] for name in names[:_REFERENCE_DAY_COUNT]})
    later_days = {name: days[name] for name in names[_REFERENCE_DAY_COUNT:]}
    analysis, calculator = _convert_for_peers(later_days), _fit_nannyml(reference)
    yield Measurement(
        "NannyML: days that alarm", 100 * _find_nannyml_alerts(calculator, analysis).any(axis=1).mean(), "%"
    )
    planted, columns = {}, []
    for name, fault in zip(list(later_days)[::3], list(TUNED_FAULTS.values()) * 10, strict=False):
        planted[name], column = plant_fault(days[name], fault, rng)
        columns.append(column)
    alerts = _find_nannyml_alerts(_fit_nannyml(reference), _convert_for_peers(planted))
    found = [
        row.get(column, False) if column else row.any()
        for (_, row), column in zip(alerts.iterrows(), columns, strict=True)
    ]
    yield Measurement(f"NannyML: listed faults found, of {len(found)}", 100 * np.mean(found), "%")
    tried = rng.choice(list(later_days), _EVIDENTLY_DAY_COUNT, replace=False)
    flagged = [_is_flagged_by_evidently(reference, analysis[analysis["date"] == name]) for name in tried]
    yield Measurement(
        f"Evidently: days with a drifted column, of {len(flagged)}", 100 * np.mean(flagged), "%"
    )


def create_replay_comparison(days):
    table = _convert_for_peers(days)
    is_reference = table["date"] < list(days)[_REFERENCE_DAY_COUNT]
    peers = {"NannyML": lambda: _fit_nannyml(table[is_reference]).calculate(table[~is_reference])}
    return SpeedComparison(
        "replay the flights", lambda: howfar.monitor_batches(table, by="date:day"), peers, target=10
    )


def create_history_comparison(days, directory):
    tables = list(days.values())
    howfar.monitor_batches(tables[250:300], history=directory)
    # A check reads copies as it reads any other batch, and they are much faster to make.
    for index, path in enumerate(sorted(Path(directory).iterdir()) * 19, 51):
        shutil.copy(path, path.with_name(f"{index:06}{path.name[6:]}"))
    return SpeedComparison(
        "check one batch against a history of 1,000",
        lambda: howfar.monitor_batches(tables[310], history=directory, name="today"),
        {"compare": lambda: howfar.compare(tables[303], tables[310])},
        target=0.5,
    )


def create_command_comparison(days, history, directory):
    paths = [str(Path(directory, f"{index}.csv")) for index in (303, 310)]
    for index, path in zip((303, 310), paths, strict=True):
        list(days.values())[index].write_csv(path)

    def run_command(*arguments):
        subprocess.run([sys.executable, "-m", "howfar", *arguments], capture_output=True, check=True)

    return SpeedComparison(
        "the command checks one batch against a history of 1,000",
        lambda: run_command("monitor", paths[1], "--history", history, "--name", "today"),
        {"compare": lambda: run_command("compare", *paths)},
        target=0.5,
    )


def generate_speed_cases(days):
    yield create_replay_comparison(days)
    with tempfile.TemporaryDirectory() as directory:
        yield create_history_comparison(days, history := Path(directory, "history"))
        yield create_command_comparison(days, history, directory)


def generate_cases():
    flights = load_flight_days()
    yield from generate_quality_cases("flights", flights)
    yield from generate_quality_cases("weather", load_weather_days())
    yield from generate_quality_cases("retail", load_retail_days())
    yield from _generate_simulated_cases()
    yield from generate_peer_cases(flights)
    yield from generate_speed_cases(flights)
