"""Text to AST: the grammars, their nodes and their syntax errors."""
