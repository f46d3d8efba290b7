from howfar.render.quoting import escape_control_characters


def test_escape_control_characters_escapes_controls_and_keeps_joiners():
    assert escape_control_characters("a\x1b[2J\x9b\r\n\u202eb") == r"a\x1b[2J\x9b\r\n\u202eb"
    assert escape_control_characters("می\u200cخواهم 東京\xa0é") == "می\u200cخواهم 東京\xa0é"
