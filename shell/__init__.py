"""The command line: REPL, scripts, rendering, import and export."""
