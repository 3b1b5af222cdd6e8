from itertools import chain, repeat
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from partiql.grammar import scripts
from partiql.grammar.scripts import MAX_STATEMENT, split_chunks, split_script
from partiql.grammar.tokens import quote_string

AWKWARD = st.text(alphabet=";'\"`-/*.\\\r\n aé", max_size=12)


def texts(script):
    return [piece.text for piece in split_script(script)]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a; b", ["a", "b"]),
        (";; a ;\r\n;", ["a"]),
        ("a 'x;''y'; b \"p;\"\"q\"; c `;`", ["a 'x;''y'", 'b "p;""q"', "c `;`"]),
        ("a -- don't;\n b; /* it's; */ c", ["a -- don't;\n b", "c"]),
        ("a - 1 / 2; b", ["a - 1 / 2", "b"]),
        ("a; -- the end", ["a"]),
        ("a; /* the end */", ["a"]),
        ("a; /* unclosed; b;", ["a", "/* unclosed; b;"]),
        ("a; /*/", ["a", "/*/"]),
        ("a 'unclosed; b;", ["a 'unclosed; b;"]),
        (".tables\r\na; .format csv \n.quit", [".tables", "a", ".format csv", ".quit"]),
        (".read it's.sql\na;", [".read it's.sql", "a"]),
        ("SELECT m\n.k FROM t; .5", ["SELECT m\n.k FROM t", ".5"]),
        ("a;\n\ufeffb;", ["a", "b"]),
        ("\\d app\na \\x;", ["\\d app", "a \\x"]),
        ("", []),
    ],
)
def test_splitting(script, expected):
    assert texts(script) == expected


@pytest.mark.parametrize(
    ("script", "complete"),
    [("a;", True), ("a; -- b", True), (".tables", True), ("a", False), ("a ';", False)],
)
def test_completeness(script, complete):
    assert list(split_script(script))[-1].is_complete is complete


def test_many_unclosed_comments_are_one_piece():
    assert len(texts("/* " * 200_000)) == 1


@given(st.lists(AWKWARD, max_size=5), st.sampled_from(["", "\r\n", " -- ;'\n", '/* ;" */']))
def test_joined_statements_come_apart_again(contents, gap):
    statements = [f"SELECT {quote_string(content)}" for content in contents]
    assert texts("".join(f"{gap}{statement};" for statement in statements) + gap) == statements


@given(st.lists(AWKWARD, max_size=5).map("".join))
def test_any_text_splits_in_order_and_only_gaps_are_left_out(script):
    done = 0
    for piece in split_script(script):
        assert piece.offset >= done
        assert script.startswith(piece.text, piece.offset)
        assert without_comments(script[done : piece.offset]).strip("; \r\n") == ""
        assert texts(piece.text) == [piece.text]
        done = piece.offset + len(piece.text)
    assert without_comments(script[done:]).strip("; \r\n") == ""


def without_comments(gap):
    """A second opinion, a character at a time."""
    kept = ""
    while gap:
        if gap.startswith("--"):
            gap = gap[len(gap.splitlines()[0]) :]
        elif gap.startswith("/*"):
            gap = gap[gap.index("*/", 2) + 2 :]
        else:
            kept, gap = kept + gap[0], gap[1:]
    return kept


def located(pieces):
    return [(p.text, p.is_command, p.is_complete, p.buffer.position(p.offset)) for p in pieces]


@given(st.lists(AWKWARD, max_size=8))
def test_a_script_may_arrive_cut_anywhere(chunks):
    with mock.patch.object(scripts, "_CONTEXT", 1):
        assert located(chain(*split_chunks(chunks))) == located(split_script("".join(chunks)))


def test_a_piece_is_given_before_more_is_read():
    chunks = iter(["a; .b", "\nc", ";"])
    pieces = chain.from_iterable(split_chunks(chunks))
    assert [next(pieces).text, next(pieces).text] == ["a", ".b"]
    assert list(chunks) == [";"]


def test_an_endless_statement_is_given_up():
    *_, (last,) = split_chunks(chain(["a; '"], repeat("x" * 1_000_000)))
    assert len(last.text) > MAX_STATEMENT and not last.is_complete
