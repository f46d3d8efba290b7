"""What a column's name suggests: a key, a time or a measurement."""

import functools
import re

# Letter case, digits and punctuation separate the words of a name.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|#")
_KEY_WORDS = frozenset(["id", "key", "uid", "uuid", "guid", "pk", "rowid"])
_INDEX_WORDS = frozenset(["index", "idx"])
_COUNTER_WORDS = frozenset(["#", "no", "nr", "num", "number", "ref", "seq", "sequence", "serial"])
# pandas reads the index that it wrote to a CSV as "Unnamed: 0".
_PANDAS_INDEX_NAME = "Unnamed: 0"
_PERSON_WORDS = frozenset(
    "account client customer employee member patient person student subscriber user".split()  # noqa: SIM905
)
# These can also name a category or a Boolean, as phone and passport can.
_PERSONAL_NUMBER_WORDS = frozenset(
    "card iban imei mobile mrn msisdn nhs passport phone ssn tel telephone".split()  # noqa: SIM905
)
# Each batch of rows has its own events, whereas it shares its products and its people with other batches.
_EVENT_WORDS = frozenset(
    "basket batch booking cart claim event invoice job load message order payment receipt request run "  # noqa: SIM905
    "session shipment ticket trace transaction trip txn visit".split()
)
_ENTITY_WORDS = frozenset(
    [*_PERSON_WORDS, *_EVENT_WORDS, "case", "item", "line", "movie", "product", "record", "row", "sample"]
)
_BIRTH_WORDS = frozenset(["birth", "birthdate", "birthday", "born", "dob"])
_TIME_WORDS = frozenset(
    "at created date datetime datum day ds dt epoch modified month on period stamp t time timestamp ts "  # noqa: SIM905
    "unix unixtime updated utc when yearmonth yyyymm yyyymmdd".split()
)
_CALENDAR_WORDS = frozenset(
    "date day dayofweek dayofyear dow doy dt holiday hour month quarter week weekday weekend "  # noqa: SIM905
    "year yr".split()
)
_MEASUREMENT_WORDS = frozenset(
    "age amount area balance bytes cost count delay depth distance duration elapsed height income latency "  # noqa: SIM905
    "length level population price profit qty quantity rate revenue runtime salary sales score size speed "
    "sum temperature total value views volume weight width".split()
)


@functools.lru_cache(maxsize=64)
def _split_words(name: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in _WORD.findall(name)) or ("",)


def is_key_name(name: str) -> bool:
    """Return whether `name` declares a key, as user_id and order_number do and price_index does not."""
    *qualifiers, last = words = _split_words(name)
    if last in _KEY_WORDS or (last.endswith("id") and last[:-2] in _ENTITY_WORDS):
        return True
    if last in _INDEX_WORDS and not qualifiers:
        return True
    if last in _INDEX_WORDS | _COUNTER_WORDS and qualifiers and qualifiers[-1] in _ENTITY_WORDS:
        return True
    return words[0] in ("id", "key") and not is_measurement_name(name)


def is_person_key_name(name: str) -> bool:
    """Return whether `name` declares the key of a person, like customer_id but not customer_type_id."""
    return _is_key_of(name, _PERSON_WORDS)


def is_event_key_name(name: str) -> bool:
    """Return whether `name` declares the key of an event, like order_id but not order_status_id."""
    return _is_key_of(name, _EVENT_WORDS)


def _is_key_of(name: str, entity_words: frozenset[str]) -> bool:
    *qualifiers, last = _split_words(name)
    return is_key_name(name) and not entity_words.isdisjoint([*qualifiers[-1:], last.removesuffix("id")])


def suggests_personal_number(name: str) -> bool:
    """Return whether `name` may be that of a person's number, as ssn, card_number and customer may."""
    *qualifiers, last = words = _split_words(name)
    noun = qualifiers[-1] if qualifiers and last in _COUNTER_WORDS else last
    is_quantity = is_measurement_name(name) or "per" in words
    return (noun in _PERSONAL_NUMBER_WORDS or (not qualifiers and noun in _PERSON_WORDS)) and not is_quantity


def suggests_key(name: str) -> bool:
    """Return whether `name` may be that of a key, as ticket and seq_no may."""
    last = _split_words(name)[-1]
    is_key_word = last in _COUNTER_WORDS | _ENTITY_WORDS and not is_measurement_name(name)
    return is_key_word or name == _PANDAS_INDEX_NAME or is_key_name(name) or suggests_personal_number(name)


def is_birth_date_name(name: str) -> bool:
    """Return whether `name` is that of a date of birth."""
    return not _BIRTH_WORDS.isdisjoint(_split_words(name))


def suggests_time(name: str) -> bool:
    """Return whether `name` may be that of a point in time, as created_at may."""
    words = _split_words(name)
    # In balance_date the last word decides, and in time_elapsed too.
    return not _TIME_WORDS.isdisjoint(words[-1:] if is_measurement_name(name) else words)


def is_calendar_name(name: str) -> bool:
    """Return whether `name` is that of a part of a date, as order_month and is_weekend are."""
    return _split_words(name)[-1] in _CALENDAR_WORDS


def is_measurement_name(name: str) -> bool:
    """Return whether `name` contains the word for a quantity."""
    return not _MEASUREMENT_WORDS.isdisjoint(_split_words(name))
