import re
from itertools import count, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

import partiql
from partiql import from_python
from partiql.shell.render import grids, plain
from partiql.shell.render.plain import MEASURED_ROWS, ResultColumns
from partiql.shell.render.summary import entity_views, summary
from partiql.shell.render.terminal import drawn


def on_screen(parts, width):
    console = Console(width=width, height=25, color_system=None, markup=False)
    return (line for part in parts for line in drawn(part, console).splitlines())


def lines_of(layout, rows, width=None, first=("id",), is_open=True, keys=(), is_wire=False):
    """With a width, as on a terminal."""
    items = (row if is_wire else from_python(row)["M"] for row in rows)
    columns = ResultColumns(first, is_open, find_keys=lambda: keys)
    if width is None:
        return plain.LAYOUTS[layout](items, columns)
    return on_screen(grids.LAYOUTS[layout](items, columns, width), width)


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
    for width in (None, 80):
        assert show("vertical", [{"id": value}], width)[1] == f"id │ {shown}"


def test_vertical_rows_line_up_and_a_wide_map_has_a_line_for_each_member():
    rows = [{"id": 1}, {"id": 2, "tree": {"plot": "one two three four five", "n": 1}}]
    assert show("vertical", rows, width=30) == [
        "── row 1 ─────────────────────",
        "id   │ 1",
        "── row 2 ─────────────────────",
        "id   │ 2",
        "tree │ {",
        "     │   'plot': 'one two",
        "     │ three four five',",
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
    rows = [{"id": 1}] * grids.SCREENFUL + [dict.fromkeys("abcdefghij", "text")]
    assert show("table", rows, width=40)[-12].startswith(f"── row {grids.SCREENFUL + 1} ")


@pytest.mark.parametrize("shape", [{}, {"first": (), "is_open": False, "keys": ["id"]}])
def test_a_wide_grid_cuts_text_but_no_key_and_no_number(shape):
    row = {"id": "customer#12345#order#7", "at": 17672256001767225600, "note": "肉じゃが" * 9}
    lines = show("table", [row, row], width=66, **shape)
    assert lines[3] == "│ customer#12345#order#7 │ 17672256001767225600 │ 肉じゃが肉じ … │"
    assert lines[-1].endswith("\\x shows all")
    assert show("table", [row, row], width=50, **shape)[1] == "id   │ customer#12345#order#7"


def test_each_entity_gets_a_grid_and_rows_that_moved_keep_their_numbers():
    order = {"id": "ORDER", "type": "o", "total": 7, "placed": "2026-03-01"}
    line = {"id": "LINE", "type": "l", "sku": "green tea", "quantity": 2}
    lines = show("table", [order, line, order | {"note": "x"}], width=50)
    assert [text for text in lines if text.startswith("│")] == [
        "│ # │ id    │ type │ total │ placed     │ note │",
        "│ 1 │ ORDER │ o    │     7 │ 2026-03-01 │      │",
        "│ 3 │ ORDER │ o    │     7 │ 2026-03-01 │ x    │",
        "│ # │ id   │ type │ sku       │ quantity │",
        "│ 2 │ LINE │ l    │ green tea │        2 │",
    ]
    assert len(show("table", [order, line], width=80)) == 6


@pytest.mark.parametrize(
    ("number", "shown"),
    [
        ("3.3333333333333333333333333333333333333", "≈3.333333"),
        ("-0.000000066666666666666", "≈-0.0000000666667"),
        ("12345678901234567890123456789012.666666", "12345678901234567890123456789012.666666"),
        ("0.000000000001", "0.000000000001"),
        ("139.69171429", "139.69171429"),
    ],
)
def test_only_a_grid_on_a_terminal_rounds_a_long_fraction_and_never_in_a_key(number, shown):
    rows = [{"id": {"N": number}, "n": {"N": number}}]
    assert show("table", rows, 100, is_wire=True)[3] == f"│ {number} │ {shown} │"
    assert show("table", rows, is_wire=True)[3] == f"│ {number} │ {number} │"
    assert show("vertical", rows, 100, is_wire=True)[2] == f"n  │ {number}"


@pytest.mark.parametrize(
    ("layout", "width"), [("table", None), ("vertical", None), ("markdown", None), ("table", 80)]
)
def test_rows_are_shown_before_the_result_ends(layout, width):
    endless = ({"id": number} for number in count())
    assert len(list(islice(lines_of(layout, endless, width, is_open=False), 600))) == 600


def test_markdown_keeps_text_as_text():
    rows = [{"id": "a|b *c* <img> snake_case _d_"}, {"id": 1, "more": None}]
    assert show("markdown", rows) == [
        "| id | more |",
        "| --- | --- |",
        r"| a\|b \*c\* \<img\> snake_case \_d\_ |  |",
        "| 1 | NULL |",
    ]


TEXT = st.text(alphabet="ab 肉\n\x1b\u202e", max_size=60)


@settings(max_examples=30, deadline=None)
@given(st.dictionaries(TEXT, TEXT | st.lists(TEXT, max_size=3), max_size=3), st.integers(20, 60))
def test_any_row_fits_the_screen_and_loses_no_letter(row, width):
    lines = show("table", [row], width=width, first=())
    assert all(cell_len(line) <= width and line.isprintable() for line in lines)
    assert "".join(lines).count("肉") == str(row).count("肉")


@settings(max_examples=30, deadline=None)
@given(
    st.lists(st.dictionaries(TEXT, TEXT | st.integers(0, 10**30), max_size=5), max_size=3),
    st.integers(20, 60),
)
def test_any_rows_fit_the_screen(rows, width):
    assert all(cell_len(line) <= width for line in show("table", rows, width=width, first=()))


def test_a_pipe_cuts_no_heading_and_no_value_however_long():
    lines = show("table", [{"h" * 600: "v" * 900}], first=())
    assert "h" * 600 in lines[1] and "v" * 900 in lines[3]


@settings(max_examples=30, deadline=None)
@given(
    st.lists(
        st.dictionaries(TEXT.filter(str.strip).map(str.strip), TEXT | st.integers()), max_size=3
    )
)
def test_a_pipe_gets_the_grid_that_rich_draws(rows):
    rows = [{"id": 1} | row for row in rows]
    assert show("table", rows) == show("table", rows, width=10_000)


def test_a_plan_is_a_tree_with_details_under_their_operators():
    plan = [
        "Join",
        "    on: a",
        "  Scan a",
        "      filter: x",
        "  Scan b",
        "",
        "DynamoDB: no",
        "  Why.",
    ]
    assert list(on_screen(grids.plan(plan), 40)) == [
        *("Join", "  on: a", "├── Scan a", "│     filter: x", "└── Scan b"),
        *("", "DynamoDB: no", "  Why."),
    ]


@pytest.fixture(scope="module")
def single_table():
    db = partiql.connect()
    db.sql(
        "CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk), GLOBAL INDEX gsi (s STRING))"
    )
    keys = ["PROFILE", "ORDER#1", "ORDER#2", "ORDER#1#LINE#1", "A_B#1#C#1", "AxB#1#C#1", "2026"]
    more = {"s": "hot", "marketingPreferences": {"preferredContactChannel": "email"}}
    items = [{"pk": pk, "sk": sk, **more} for pk in ("USER#1", "USER#1#PET#2", "7") for sk in keys]
    db.sql("INSERT INTO app VALUE ?", [items])
    return db


@pytest.mark.parametrize("width", [80, 160])
def test_a_summary_leads_with_the_entities_and_keeps_names_whole(single_table, width):
    lines = list(
        on_screen(summary(list(single_table.sql("SUMMARIZE app").items()), [], width), width)
    )
    assert lines[0].startswith("21 items, ") and lines[2].startswith("│ entity ")
    assert max(map(cell_len, lines)) <= width
    text = "\n".join(lines)
    assert "│ USER#…#PET#… / ORDER#…#LINE#… │" in text and "│ largest partitions of gsi │" in text
    assert re.search(r"│ marketingPreferences.preferredContactChannel │.* email ", text)


def test_the_view_of_each_entity_gives_exactly_its_items(single_table):
    rows = list(single_table.sql("SUMMARIZE app").items())
    views = entity_views(rows, "app", ["pk", "sk"], {"app", "user_order"})
    counts = [single_table.sql(view.partition(" AS ")[2]).rowcount for view in views]
    assert counts == [int(row["items"]["N"]) for row in rows if row["type"]["S"] == "entity"]
    names = [view.split()[2] for view in views]
    assert len(set(names)) == len(names) > 10 and {"user_profile", "user_order_items"} <= {*names}
