import pytest

from howfar.cli import main
from howfar.tables.sources.credentials import redact_credentials


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgresql://user:secret@host:5432/shop", "postgresql://host:5432/shop"),
        ("postgresql://user:se@c/r et@host/shop", "postgresql://host/shop"),
        ("postgresql://user:se?c=ret@host/shop", "postgresql://..."),
        ("postgresql:/user:secret@host/shop", "postgresql:/host/shop"),
        ("https://token@host/a.csv?signature=secret&x=1", "https://host/a.csv"),
        ("host=host password='se cret' dbname=shop", "host=host password=*** dbname=shop"),
        ("s3://bucket/part-?.csv", "s3://bucket/part-?.csv"),
        ("C:/data/logo@2x/a.csv", "C:/data/logo@2x/a.csv"),
    ],
)
def test_redact_credentials_keeps_only_the_location(text, expected):
    assert redact_credentials(text) == expected


@pytest.mark.parametrize(
    "arguments",
    [
        ["a.csv", "b.csv", "--alpha", "{url}"],
        ["a.csv", "b.csv", "--seed={url}"],
        ["a.csv", "b.csv", "--json", "{url}"],
        ["host=127.0.0.1 password=secret", "b.csv"],
    ],
)
def test_command_error_omits_the_password_of_a_misplaced_url(arguments, capsys):
    url = "postgresql://user:secret@127.0.0.1/shop"
    assert main(["compare", *(argument.format(url=url) for argument in arguments)]) == 2
    message = capsys.readouterr().err
    assert message and "secret" not in message
