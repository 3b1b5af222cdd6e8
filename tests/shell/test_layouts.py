import io
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from partiql import from_python
from partiql.shell.render.layouts import LAYOUTS, MEASURED_ROWS, Columns
from partiql.shell.render.terminal import Screen


def lines_of(layout, rows, width=None, first=("id",), is_open=True):
    screen = Screen(io.StringIO())
    screen.width = width
    items = (from_python(row)["M"] for row in rows)
    return LAYOUTS[layout](items, Columns(first, is_open), screen)


def show(*arguments, **options):
    return list(lines_of(*arguments, **options))


def test_keys_come_first_and_japanese_lines_up_and_absent_is_not_null():
    rows = [{"title": "肉じゃが", "id": 1, "note": None}, {"id": 20, "title": "Soup"}]
    assert show("table", rows) == [
        "┌────┬──────────┬──────┐",
        "│ id │ title    │ note │",
        "├────┼──────────┼──────┤",
        "│  1 │ 肉じゃが │ NULL │",
        "│ 20 │ Soup     │      │",
        "└────┴──────────┴──────┘",
    ]


def test_rows_without_attributes_keep_the_grid_whole():
    assert show("table", [{}], first=()) == ["┌──┐", "│  │", "├──┤", "│  │", "└──┘"]


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("it's plain", "it's plain"),
        ("", "''"),
        ("NULL", "'NULL'"),
        ("007", "'007'"),
        ("padded ", "'padded '"),
        ("[red]x[/red]", "'[red]x[/red]'"),
        ("a\x1b[2J\x9b\u202eb\tc", r"a\u001b[2J\u009b\u202eb\tc"),
        (b"\0\xff", "x'00ff'"),
        ({"a": [1, True, None], "b": {"x"}}, "{'a': [1, true, NULL], 'b': <<'x'>>}"),
    ],
)
def test_values_cannot_be_mistaken_for_one_another(value, shown):
    assert show("vertical", [{"id": value}])[1] == f"id │ {shown}"


def test_vertical_rows_line_up_and_a_long_member_stays_indented():
    rows = [{"id": 1}, {"id": 2, "tree": {"plot": "one two three four five", "n": 1}}]
    assert show("vertical", rows, width=30) == [
        "── row 1 ─────────────────────",
        "id   │ 1",
        "── row 2 ─────────────────────",
        "id   │ 2",
        "tree │ {",
        "     │   'plot': 'one two",
        "     │     three four five',",
        "     │   'n': 1",
        "     │ }",
    ]


def test_wide_rows_turn_vertical_and_keep_every_digit():
    digits = "12345678901234567890123456789012345678"
    row = {"id": int(digits), "text": "one two three four five six\nseven"}
    row["tree"] = {"short": [1], "long": ["abcdefgh", "ijklmnop"]}
    assert show("table", [row], width=30) == [
        "── row 1 ─────────────────────",
        f"id   │ {digits[:23]}",
        f"     │ {digits[23:]}",
        "text │ one two three four five",
        "     │ six",
        "     │ seven",
        "tree │ {",
        "     │   'short': [1],",
        "     │   'long': [",
        "     │     'abcdefgh',",
        "     │     'ijklmnop'",
        "     │   ]",
        "     │ }",
    ]


def test_a_column_that_appears_late_gets_a_new_header():
    rows = [{"id": 1}] * MEASURED_ROWS + [{"id": 2, "late": "here"}]
    assert show("table", rows)[-4:-1] == ["│ id │ late │", "├────┼──────┤", "│  2 │ here │"]


def test_a_late_row_of_many_columns_turns_vertical_and_keeps_its_number():
    rows = [{"id": 1}] * MEASURED_ROWS + [dict.fromkeys("abcdefghij", "text")]
    assert show("table", rows, width=40)[-12].startswith(f"── row {MEASURED_ROWS + 1} ")


def test_a_wide_grid_cuts_text_before_keys_and_numbers_and_marks_it():
    row = {"id": "customer#12345", "at": 1767225600, "note": "肉じゃが" * 9, "text": "word " * 9}
    assert show("table", [row, row], width=44)[1:4] == [
        "│id            │at        │note    │text   │",
        "├──────────────┼──────────┼────────┼───────┤",
        "│customer#12345│1767225600│肉じゃ …│'word …│",
    ]


@pytest.mark.parametrize("width", [80, 200, None])
def test_five_rows_of_ten_columns_stay_a_grid_that_only_a_terminal_cuts(width):
    rows = [{f"attribute{n}": "x" * 30 for n in range(9)} | {"id": "k" * 36}] * 5
    lines = show("table", rows, width=width)
    assert len(lines) == 9 and len(set(map(cell_len, lines))) == 1
    assert ("…" in lines[3]) is (width is not None)
    assert width in (None, len(lines[0]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_are_shown_before_the_result_ends(layout):
    endless = ({"id": number} for number in count())
    assert len(list(islice(lines_of(layout, endless, is_open=False), 2000))) == 2000


def test_markdown_keeps_text_as_text():
    rows = [{"id": "a|b *c* <img> snake_case _d_"}, {"id": 1, "more": None}]
    assert show("markdown", rows) == [
        "| id | more |",
        "| --- | --- |",
        r"| a\|b \*c\* \<img\> snake_case \_d\_ |  |",
        "| 1 | NULL |",
    ]


TEXT = st.text(alphabet="ab 肉\n\x1b\u202e", max_size=60)


@given(st.dictionaries(TEXT, TEXT | st.lists(TEXT, max_size=3), max_size=3), st.integers(20, 60))
def test_any_row_fits_the_screen_and_loses_no_letter(row, width):
    lines = show("table", [row], width=width, first=())
    assert all(cell_len(line) <= width and line.isprintable() for line in lines)
    assert "".join(lines).count("肉") == str(row).count("肉")


@given(
    st.lists(st.dictionaries(TEXT, TEXT | st.integers(0, 10**30), max_size=5), max_size=3),
    st.integers(20, 60),
)
def test_any_rows_fit_the_screen(rows, width):
    assert all(cell_len(line) <= width for line in show("table", rows, width=width, first=()))


def test_a_pipe_cuts_no_heading_and_no_value_however_long():
    lines = show("table", [{"h" * 600: "v" * 900}], first=())
    assert "h" * 600 in lines[1] and "v" * 900 in lines[3]


def test_headings_that_start_alike_keep_their_ends():
    row = {"ActivityStart": 1, "ActivityEnd": 2, "Description": 3}
    assert show("table", [row, row], width=28, first=())[1] == "│Act…tart│Act…yEnd│Descrip…│"
