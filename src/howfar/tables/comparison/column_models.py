"""Fits the models that some column types need before the columns are summarized."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from howfar.tables.accumulators.passes import SampleSet
from howfar.tables.column_types.embedding.fitting import fit_embedding_columns
from howfar.tables.column_types.embedding.meaning import embed_text_column
from howfar.tables.schema.plans import ColumnSchema
from howfar.tables.schema.typed_tables import TypedTables


def fit_column_models(
    typed: TypedTables, compared: Sequence[ColumnSchema], samples: SampleSet, text_encoder: Any, seed: int
) -> tuple[TypedTables, list[ColumnSchema]]:
    """Return `typed` and `compared` with a model for embedding columns and, given an encoder, for text."""
    typed, names = fit_embedding_columns(typed), [column.name for column in compared]
    schemas, notes = {column.name: column for column in typed.columns}, []
    if text_encoder is not None:
        texts = [one for one in compared if one.type == "text" and not one.is_number_list]
        for column in texts:
            schemas[column.name] = embed_text_column(
                samples, column, text_encoder, seed, len(typed.tables) == 2
            )
        if not texts:
            notes.append(
                "No column holds free text, so text_model= had no effect; types= makes a column text."
            )
    typed = replace(typed, columns=tuple(schemas.values()), notes=(*typed.notes, *notes))
    return typed, [schemas[name] for name in names]
