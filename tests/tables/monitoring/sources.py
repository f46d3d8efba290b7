"""The check that a source works under `build_profile` and `monitor_batches`."""

import zlib

import howfar
from howfar.tables.profiles.container import iterate_sections
from tests.tables.sources.helpers import create_orders


def assert_profile_and_monitor_read_orders(source, directory, **options):
    """`source` holds `create_orders()`. Return the reports and the files written to `directory`, as text."""
    options["columns"] = ["city", "items", "amount"]
    profile, history = howfar.build_profile(source, **options), directory / "history"
    howfar.save_profile(profile, directory / "orders.howfar")
    assert profile.row_count == 120
    assert profile.columns[0].sketches["values"].counts == dict(create_orders()["city"].value_counts().rows())
    assert profile.columns[1].sketches["values"].knots.tolist() == sorted(set(create_orders()["items"]))
    replay = howfar.monitor_batches(source, by="city", **options)
    assert sum(batch.rows for batch in replay.batches) == 120
    # A list of tables is several batches.
    report = howfar.monitor_batches([source], history=history, **options)
    assert [batch.rows for batch in report.batches] == [120]
    texts = [str(report.to_dict()), str(replay.to_dict())]
    for path in directory / "orders.howfar", *history.iterdir():
        with path.open("rb") as file:
            texts += (str(zlib.decompress(payload)) for _, payload in iterate_sections(file, path.name))
    return "".join(texts)
