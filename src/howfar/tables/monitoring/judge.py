"""Judges each batch against the batches before it."""

import functools
from collections.abc import Sequence

import numpy as np

from howfar.tables.monitoring.baseline import Baseline, Judgement
from howfar.tables.monitoring.batches import Batch, BatchResult, Limits, create_unchecked_batch
from howfar.tables.monitoring.dates import Phases, find_phases
from howfar.tables.monitoring.findings import Schema, describe_findings, describe_schema_changes
from howfar.tables.monitoring.metric_keys import MetricIndex
from howfar.tables.monitoring.metric_matrix import MetricLayout, Observation
from howfar.tables.monitoring.metrics import MeasuredBatch
from howfar.tables.monitoring.novelty import LabelRecords

MIN_BASELINE_SIZE, MAX_BASELINE_SIZE = 14, 182

# The first batches have few predecessors, so that ordinary labels look new.
_MIN_NOVELTY_BASELINE_SIZE = 3
# Centers and scales change slowly, so they are refitted when the baseline has grown by this proportion.
_REFIT_PROPORTION, _MAX_REFIT_INTERVAL = 1 / 3, 49


class _Model:
    """What the batches of one fit, and the normal batches since, show to be normal."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        observations = [batch.create_observation() for batch in batches]
        self._layout, self.size = MetricLayout(observations), len(batches)
        self.labels = LabelRecords(self._layout, observations)
        self._phases = {phase for batch in batches for phase in enumerate(batch.phases)}
        self.schemas: list[Schema] = []
        """The distinct schemas since the last accepted batch."""
        for observation in observations:
            if observation.accepted_columns:
                self.schemas = []
            self._add_schema(observation.metrics.schema)

    def _add_schema(self, schema: Schema) -> None:
        if schema not in self.schemas:
            self.schemas.append(schema)

    @functools.cached_property
    def baseline(self) -> Baseline:
        return Baseline(self._layout)

    def can_check(self, phases: Phases) -> bool:
        # Hourly batches need more than the minimum to show what is normal at night and at the weekend.
        is_new_phase = phases[1] >= 0 and not self._phases.issuperset(enumerate(phases))
        return self.size >= (MAX_BASELINE_SIZE if is_new_phase else MIN_BASELINE_SIZE)

    def add_batch(self, batch: Batch, judgement: Judgement | None) -> None:
        observation = batch.create_observation()
        self.baseline.add_judgement(judgement or self.baseline.judge_batch(observation))
        self.labels.add_batches([observation])
        self._add_schema(observation.metrics.schema)


class BatchJudge:
    """Judges a batch against the most recent earlier batches that raised no alarm.

    The verdict depends on the earlier batches alone. The state only saves work in a replay.
    """

    def __init__(self, alpha: float) -> None:
        self._alpha = alpha
        self._clear_state()

    def _clear_state(self) -> None:
        self._earlier: list[Batch] = []
        self._normal: list[Batch] = []
        # These count normal batches: up to the last accepted one, up to the last fit, and in `_model`.
        self._accepted_count = self._fitted_count = self._modeled_count = 0
        self._model: _Model | None = None
        self._judgements: dict[Batch, Judgement] = {}

    def _update_model(self, earlier: Sequence[Batch]) -> _Model | None:
        count = len(self._earlier)
        if count > len(earlier) or (count and earlier[count - 1] is not self._earlier[-1]):
            self._clear_state()
        for batch in earlier[len(self._earlier) :]:
            self._earlier.append(batch)
            if not batch.result.alarm:
                self._add_normal_batch(batch)
        if self._model is None and self._fitted_count >= _MIN_NOVELTY_BASELINE_SIZE:
            self._model = _Model(self._normal[: self._fitted_count][-MAX_BASELINE_SIZE:])
            self._modeled_count, self._judgements = self._fitted_count, {}
        if self._model is not None:
            for batch in self._normal[self._modeled_count :]:
                self._model.add_batch(batch, self._judgements.get(batch))
                self._modeled_count, self._judgements = self._modeled_count + 1, {}
        return self._model

    def _add_normal_batch(self, batch: Batch) -> None:
        self._normal.append(batch)
        if batch.result.accepted:
            self._accepted_count = len(self._normal)
        interval = min(_REFIT_PROPORTION * (self._fitted_count - self._accepted_count), _MAX_REFIT_INTERVAL)
        if not batch.result.checked or len(self._normal) - self._fitted_count >= interval:
            self._fitted_count, self._model = len(self._normal), None

    def skip_batch(self, name: str, measured: MeasuredBatch, earlier: Sequence[Batch]) -> Batch:
        """Return the batch without a verdict, for use in a baseline."""
        model, metrics = self._update_model(earlier), measured.metrics
        if model is not None:
            metrics = model.labels.measure_novelties(metrics).metrics
        phases = find_phases(name, measured.date, len(earlier))
        return create_unchecked_batch(BatchResult(name, measured.row_count), phases, metrics)

    def judge_batch(
        self, name: str, measured: MeasuredBatch, earlier: Sequence[Batch], accept: bool
    ) -> Batch:
        model, phases = self._update_model(earlier), find_phases(name, measured.date, len(earlier))
        if model is None or not model.can_check(phases):
            return self.skip_batch(name, measured, earlier)
        novelties = model.labels.measure_novelties(measured.metrics)
        metrics = novelties.metrics
        judgement = model.baseline.judge_batch(Observation(metrics, measured.row_count, phases))
        findings = list(describe_schema_changes(metrics.schema, model.schemas))
        p_value = 0.0 if findings else judgement.p_value
        if p_value <= self._alpha:
            findings += describe_findings(judgement, novelties, self._alpha)
        result = BatchResult(
            name,
            measured.row_count,
            checked=True,
            alarm=bool(findings) and not accept,
            accepted=bool(findings) and accept,
            p_value=p_value,
            findings=tuple(findings),
        )
        limits = functools.partial(_compute_limits, judgement, metrics.index, self._alpha)
        batch = Batch(result, phases, lambda: metrics, limits)
        self._judgements = {batch: judgement}
        return batch


def _compute_limits(judgement: Judgement, index: MetricIndex, alpha: float) -> Limits:
    keys = [str(index.keys[one]) for one in judgement.checks.ids.tolist()]
    return Limits(keys, np.vstack([judgement.values, judgement.compute_limits(alpha)]))
