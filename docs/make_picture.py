"""Types a session into the real shell, and draws its screen as docs/session.svg.

Run it from the repository's root: .venv/bin/python -m docs.make_picture
"""

import subprocess
from contextlib import closing
from html import escape
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import pyte.graphics

from tests.shell.pseudo_terminal import COMMAND, Terminal

DATA = """
CREATE TABLE app (pk STRING, sk STRING, PRIMARY KEY (pk, sk), GLOBAL INDEX inverse (sk, pk));
INSERT INTO app VALUE
  {'pk': 'recipes#1', 'sk': 'recipe', 'title': '肉じゃが', 'minutes': 40, 'tags': <<'beef'>>},
  {'pk': 'recipes#2', 'sk': 'recipe', 'title': 'Miso soup', 'minutes': 10, 'tags': <<'quick'>>},
  {'pk': 'recipes#3', 'sk': 'recipe', 'title': '親子丼', 'minutes': 20},
  {'pk': 'users#1', 'sk': 'profile', 'address': {'city': 'Kyoto', 'country': 'JP', 'zip': '600'}},
  {'pk': 'users#1', 'sk': 'favorites#recipes#1'},
  {'pk': 'users#2', 'sk': 'favorites#recipes#1'};
"""
QUERIES = [
    "SELECT * FROM app WHERE sk = 'recipe' ORDER BY minutes LIMIT 3;",
    "SELECT * FROM app WHERE value > 3;",
]
REPAIR = "UPDATE app SET minutes = minutes + 5 WHERE sk = 'recipe' AND minutes < 30;"
UNFINISHED = "SELECT * FROM app WHERE address."

COLUMNS, LINES = 92, 34
CELL_WIDTH, CELL_HEIGHT, MARGIN = 8.4, 18, 14
FONTS = "'DejaVu Sans Mono', Menlo, Consolas, monospace"
INK, PAPER = "#d8dee9", "#1c2028"
PALETTE = {
    "red": "#f07178",
    "green": "#a3d18c",
    "brown": "#ebcb8b",
    "blue": "#7cb3f5",
    "magenta": "#c792ea",
    "cyan": "#7fd1d8",
    "white": "#c0c5ce",
    "black": "#1c2028",
    "brightblack": "#7f8a9d",
    "brightwhite": "#ffffff",
}
BOX_ARMS = {
    "─": "lr",
    "│": "ud",
    "┌": "rd",
    "┬": "lrd",
    "┐": "ld",
    "├": "udr",
    "┼": "udlr",
    "┤": "udl",
    "└": "ur",
    "┴": "ulr",
    "┘": "ul",
}
"""Drawn as lines, which join whatever the reader's font is."""


def record_session():
    pyte.graphics.FG_ANSI[2] = "brightblack"  # pyte has no faint text.
    with TemporaryDirectory() as home:
        subprocess.run([COMMAND, "recipes.db", "-c", DATA], cwd=home, check=True)
        with closing(Terminal(home, "recipes.db", columns=COLUMNS, lines=LINES)) as terminal:
            terminal.run(*QUERIES)
            terminal.enter(REPAIR)
            terminal.answer("Update 2 items", "y\r")
            terminal.run(".undo")
            terminal.send(UNFINISHED)
            terminal.wait_for(" zip ")
            return terminal.screen


def colors(cell):
    ink, paper = (
        default if color == "default" else PALETTE.get(color, f"#{color}")
        for color, default in ((cell.fg, INK), (cell.bg, PAPER))
    )
    return (paper, ink) if cell.reverse else (ink, paper)


def draw_run(cells, y):
    """Neighbouring cells of one style, each given with its column."""
    column, first = cells[0]
    ink, paper = colors(first)
    if paper != PAPER:
        size = f'width="{len(cells) * CELL_WIDTH + 0.5:g}" height="{CELL_HEIGHT + 0.5}"'
        yield f'<rect x="{column * CELL_WIDTH:g}" y="{y}" {size} fill="{paper}"/>'
    if lines := "".join(box_lines(cell.data, column, y) for column, cell in cells):
        yield f'<path d="{lines}" stroke="{ink}"/>'
    style = f'fill="{ink}"' + (' font-weight="bold"' if first.bold else "")
    # Each word is placed by itself, so that a font of another width shifts nothing.
    for is_gap, group in groupby(cells, lambda pair: pair[1].data in (" ", *BOX_ARMS)):
        columns, word = zip(*group, strict=True)
        if not is_gap:
            text = escape("".join(cell.data for cell in word))
            yield f'<text x="{columns[0] * CELL_WIDTH:g}" y="{y + 14}" {style}>{text}</text>'


def box_lines(character, column, y):
    across, down = CELL_WIDTH / 2, CELL_HEIGHT / 2
    arms = {"l": f"h-{across}", "r": f"h{across}", "u": f"v-{down:g}", "d": f"v{down:g}"}
    centre = f"M{column * CELL_WIDTH + across:g} {y + down:g}"
    return "".join(centre + arms[arm] for arm in BOX_ARMS.get(character, ""))


def draw(screen):
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, LINES * CELL_HEIGHT + 2 * MARGIN
    yield f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height}">'
    yield "<title>A session in the partiql shell</title>"
    yield f'<rect width="100%" height="100%" rx="8" fill="{PAPER}"/>'
    yield f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FONTS}" font-size="14">'
    for row in range(LINES):
        cells = [(column, screen.buffer[row][column]) for column in range(COLUMNS)]
        for _, run in groupby(cells, lambda pair: (colors(pair[1]), pair[1].bold)):
            yield from draw_run(list(run), row * CELL_HEIGHT)
    yield "</g></svg>\n"


if __name__ == "__main__":
    picture = "\n".join(draw(record_session()))
    Path(__file__).with_name("session.svg").write_text(picture, encoding="utf-8")
