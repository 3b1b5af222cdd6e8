"""Builds LALR parsers from the `.lark` files, keeping their tables in a private cache."""

import os
import sys
from pathlib import Path
from typing import Any

from lark import Lark
from platformdirs import user_cache_path


def load_parser(*names: str, **options: Any) -> Lark:
    """The parser for one grammar file, and for any later ones that extend it."""
    files = (Path(__file__).with_name(f"{name}.lark") for name in names)
    grammar = "\n".join(file.read_text(encoding="utf-8") for file in files)
    # The contextual lexer would split words, reading `ORder` as `OR der`.
    return Lark(grammar, parser="lalr", lexer="basic", cache=_cache_file(names[-1]), **options)


def _cache_file(name: str) -> str | bool:
    """Lark unpickles its cache, so use only a folder that nobody else can write to."""
    try:
        folder = user_cache_path("partiql")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return False
    if sys.platform != "win32" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return False
    return str(folder / f"{name}-{sys.implementation.cache_tag}.tables")
